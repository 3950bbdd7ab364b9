// Package system lists what every sandbox is shown of the host.
package system

import (
	"os"
	"slices"
	"strings"
)

// Folders returns the host's folders of programs and libraries.
func Folders() []string {
	return []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"}
}

// etc names what toolchains need of /etc. Nothing here holds an account, a host
// name or a key, which is why Maven's settings.xml, pip.conf and npmrc are out.
const etc = `ld.so.cache ld.so.conf ld.so.conf.d alternatives localtime timezone locale.alias
	ssl/certs ssl/openssl.cnf pki/tls/certs pki/ca-trust/extracted crypto-policies
	services protocols mime.types magic shells debian_version lsb-release inputrc terminfo
	fonts matplotlibrc chromium.d groff maven/m2.conf maven/logging java perl`

// Files returns the files and folders outside Folders. A host may lack any.
func Files() []string {
	// The processors and their layout, without the machine's devices and serial numbers.
	paths := []string{"/sys/devices/system/cpu", "/sys/devices/system/node", "/sys/kernel/mm/transparent_hugepage", "/var/cache/fontconfig"}
	for name := range strings.FieldsSeq(etc) {
		paths = append(paths, "/etc/"+name)
	}
	entries, _ := os.ReadDir("/etc") // what cannot be listed is not shown
	for _, entry := range entries {
		if name := entry.Name(); strings.HasPrefix(name, "java-") || strings.HasPrefix(name, "python3") {
			paths = append(paths, "/etc/"+name)
		}
	}
	return paths
}

// Withheld reports whether a clean path is not beneath /etc, or is a part of it
// that no configuration may show: the host's accounts, names and keys, and the
// files that a sandbox has its own of.
func Withheld(path string) bool {
	rest, ok := strings.CutPrefix(path, "/etc/")
	first, _, _ := strings.Cut(rest, "/")
	return !ok || slices.Contains(strings.Fields(`passwd group shadow gshadow subuid subgid sudoers sudoers.d security
		hosts hostname machine-id nsswitch.conf mtab os-release ssh gitconfig gitignore agent-supervisor`), strings.TrimSuffix(first, "-"))
}
