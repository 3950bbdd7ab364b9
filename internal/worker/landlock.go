package worker

import (
	"os"
	"path/filepath"
	"slices"

	"agent-supervisor/internal/landlock"
)

// restrictPaths leaves a worker its own code, the time zone and the public
// certificates, to read. The monitor refuses to keep a secret in any of them.
func restrictPaths(lookup bool) error {
	if landlock.ABI() == 0 {
		return nil // The monitor has announced it.
	}
	code := []string{selfExe, "/usr/lib", "/usr/lib64", "/usr/local/lib", "/lib", "/lib64"}
	data := slices.Concat(filepath.SplitList(os.Getenv("SSL_CERT_DIR")), []string{
		os.Getenv("SSL_CERT_FILE"), "/etc/ld.so.cache", "/etc/localtime", "/usr/share/zoneinfo",
		"/etc/ssl/certs", "/etc/pki/ca-trust/extracted", "/usr/share/ca-certificates", "/usr/local/share/ca-certificates",
		// The bundles that Go looks for, which may be links to elsewhere.
		"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem",
	})
	if lookup {
		data = append(data, "/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf", "/etc/host.conf", "/etc/gai.conf", "/etc/mdns.allow")
	}
	rules := map[landlock.Access][]string{landlock.Read | landlock.Exec: code, landlock.Read: data}
	if lookup { // the name services' sockets, where Landlock knows of those
		rules[landlock.Connect] = []string{"/run/systemd/resolve", "/run/avahi-daemon", "/run/nscd", "/var/lib/sss/pipes"}
	}
	return landlock.Restrict(rules)
}
