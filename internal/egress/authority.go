package egress

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"agent-supervisor/internal/fault"
)

const (
	authorityYears = 20
	leafLife       = 7 * 24 * time.Hour
	maxLeaves      = 1024
)

// An Authority signs the certificates that the proxy shows to sandboxes. Nothing
// else trusts it. It is made when first needed, and kept in the state folder.
type Authority struct {
	path string

	mu     sync.Mutex
	root   *tls.Certificate
	leaves map[string]*tls.Certificate
}

// NewAuthority returns the authority of the installation with that state folder.
func NewAuthority(stateDir string) *Authority {
	return &Authority{path: filepath.Join(stateDir, "egress", "authority.pem"), leaves: map[string]*tls.Certificate{}}
}

// certificate returns what a sandbox must trust, as PEM.
func (a *Authority) certificate() ([]byte, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := a.load(); err != nil {
		return nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.root.Leaf.Raw}), nil
}

func (a *Authority) load() error {
	if a.root != nil {
		return nil
	}
	if _, err := os.Lstat(a.path); errors.Is(err, fs.ErrNotExist) {
		if err := a.create(); err != nil {
			return fault.Errorf("cannot make the proxy's certificate authority: %w", err).Hint("check that the state folder can be written")
		}
	}
	root, err := tls.LoadX509KeyPair(a.path, a.path)
	if err == nil && time.Now().After(root.Leaf.NotAfter) {
		err = errors.New("it has expired")
	}
	if err != nil {
		return fault.Errorf("cannot use the proxy's certificate authority: %w", err).Hintf("remove %s, and a new one is made", a.path)
	}
	a.root = &root
	return nil
}

// create links a whole file into place, so that of several processes one wins.
func (a *Authority) create() error {
	root, err := issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: "agent-supervisor egress " + rand.Text()[:8]},
		// A machine without a clock battery may start in the past.
		NotBefore: time.Unix(0, 0), NotAfter: time.Now().AddDate(authorityYears, 0, 0),
		KeyUsage: x509.KeyUsageCertSign, IsCA: true, MaxPathLenZero: true, BasicConstraintsValid: true,
	}, nil)
	if err != nil {
		return err
	}
	key, err := x509.MarshalPKCS8PrivateKey(root.PrivateKey)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(a.path), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(a.path), "new-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name()) //nolint:errcheck // a leftover is harmless
	err = errors.Join(
		pem.Encode(file, &pem.Block{Type: "CERTIFICATE", Bytes: root.Leaf.Raw}),
		pem.Encode(file, &pem.Block{Type: "PRIVATE KEY", Bytes: key}),
		file.Sync(), file.Close())
	if err != nil {
		return err
	}
	if err := os.Link(file.Name(), a.path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// leaf returns a certificate for a clean host.
func (a *Authority) leaf(host string) (*tls.Certificate, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if known := a.leaves[host]; known != nil && time.Until(known.Leaf.NotAfter) > leafLife/2 {
		return known, nil
	}
	if err := a.load(); err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"agent-supervisor"}},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(leafLife),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if address := net.ParseIP(host); address != nil {
		template.IPAddresses = []net.IP{address}
	} else {
		template.DNSNames = []string{host}
	}
	leaf, err := issue(template, a.root)
	if err != nil {
		return nil, err
	}
	if len(a.leaves) >= maxLeaves {
		clear(a.leaves)
	}
	a.leaves[host] = leaf
	return leaf, nil
}

// issue makes a key and its certificate, which without a signer signs itself.
func issue(template *x509.Certificate, signer *tls.Certificate) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	if signer == nil {
		signer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}
