package egress

import (
	"crypto/sha1"
	"encoding/binary"
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const (
	// extraPath holds what a sandbox trusts beside the host's authorities.
	extraPath  = "/etc/agent-supervisor/ca.pem"
	bundlePath = "/etc/agent-supervisor/ca-bundle.pem"
	javaPath   = "/etc/agent-supervisor/cacerts"
)

// trust has a sandbox's programs trust more authorities. The system's stores are
// covered, for programs that read no variable or were started without.
func (in *Inside) trust(extra []byte, env map[string]string) {
	var bundle []byte
	for _, path := range []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"} {
		if public, err := os.ReadFile(path); err == nil && bundle == nil { // tunnelled hosts need them
			bundle = slices.Concat(extra, public)
			in.cover(path, bundle)
		}
	}
	if bundle == nil {
		bundle = extra
	}
	in.Files[extraPath], in.Files[bundlePath] = extra, bundle
	in.set(extraPath, "NODE_EXTRA_CA_CERTS")
	in.set(bundlePath, "SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE",
		"npm_config_cafile", "DENO_CERT", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH")

	var store []byte
	for _, path := range javaStores(env) {
		if store == nil {
			store = keyStore(bundle)
		}
		// Java announces this variable at each start, so it is the last resort.
		if !in.cover(path, store) && in.Files[javaPath] == nil {
			in.Files[javaPath] = store
			in.set("-Djavax.net.ssl.trustStore="+javaPath, "JAVA_TOOL_OPTIONS")
		}
	}
}

// cover replaces a store, if it lies where every sandbox sees the host's.
func (in *Inside) cover(path string, content []byte) bool {
	path, err := filepath.EvalSymlinks(path)
	if err != nil || !strings.HasPrefix(path, "/etc/ssl/certs/") && !strings.HasPrefix(path, "/etc/pki/ca-trust/extracted/") {
		return false
	}
	in.Files[path] = content
	return true
}

// javaStores returns those of the system's Java runtimes, and of the ones that an
// agent's variables lead to.
func javaStores(env map[string]string) (stores []string) {
	homes, _ := filepath.Glob("/usr/lib/jvm/*") // the pattern is valid
	for dir := range strings.SplitSeq(env["PATH"]+":/usr/local/bin:/usr/bin", ":") {
		if java, err := filepath.EvalSymlinks(filepath.Join(dir, "java")); err == nil && filepath.IsAbs(dir) {
			homes = append(homes, filepath.Dir(filepath.Dir(java)))
		}
	}
	for _, home := range homes {
		found := 0
		for _, store := range []string{home + "/lib/security/cacerts", home + "/jre/lib/security/cacerts"} {
			if _, err := os.Stat(store); err == nil {
				stores, found = append(stores, store), found+1
			}
		}
		if found == 0 && !strings.HasPrefix(home, "/usr/lib/jvm/") { // a version manager's shim
			stores = append(stores, home)
		}
	}
	if home := env["JAVA_HOME"]; home != "" {
		stores = append(stores, home+"/lib/security/cacerts")
	}
	return stores
}

// keyStore returns certificates in the JKS format, which every Java reads.
func keyStore(bundle []byte) []byte {
	const magic, version, trustedEntry = 0xfeedfeed, 2, 2
	order := binary.BigEndian
	text := func(to []byte, s string) []byte { return append(order.AppendUint16(to, uint16(len(s))), s...) }
	var entries []byte
	count := 0
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		count++
		entries = text(order.AppendUint32(entries, trustedEntry), "authority-"+strconv.Itoa(count))
		entries = text(order.AppendUint64(entries, 0), "X.509") // after its date
		entries = append(order.AppendUint32(entries, uint32(len(block.Bytes))), block.Bytes...)
	}
	store := slices.Concat(order.AppendUint32(order.AppendUint32(order.AppendUint32(nil, magic), version), uint32(count)), entries)
	// The format's checksum covers the usual password, in UTF-16, and a fixed phrase.
	sum := sha1.Sum(slices.Concat([]byte("\x00c\x00h\x00a\x00n\x00g\x00e\x00i\x00tMighty Aphrodite"), store))
	return append(store, sum[:]...)
}
