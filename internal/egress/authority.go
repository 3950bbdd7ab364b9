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
	"os"
	"path/filepath"
	"sync"
	"time"

	"agent-supervisor/internal/fault"
)

const authorityYears = 20

// An Authority signs the certificates that the proxy shows to sandboxes. Nothing
// else trusts it. It is made when first needed, and kept in the state folder.
type Authority struct {
	path string

	mu   sync.Mutex
	root *tls.Certificate
	text []byte // of the file
}

// NewAuthority returns the authority of the installation with that state folder.
func NewAuthority(stateDir string) *Authority {
	return &Authority{path: filepath.Join(stateDir, "egress", "authority.pem")}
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

// Root returns the certificate and its key, as PEM.
func (a *Authority) Root() ([]byte, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	err := a.load()
	return a.text, err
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
	var root tls.Certificate
	text, err := os.ReadFile(a.path)
	if err == nil {
		root, err = tls.X509KeyPair(text, text)
	}
	if err == nil && time.Now().After(root.Leaf.NotAfter) {
		err = errors.New("it has expired")
	}
	if err != nil {
		return fault.Errorf("cannot use the proxy's certificate authority: %w", err).Hintf("remove %s, and a new one is made", a.path)
	}
	a.root, a.text = &root, text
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

// issue makes a key and its certificate, which without a parent signs itself.
func issue(template *x509.Certificate, parent *tls.Certificate) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	if parent == nil {
		parent = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent.Leaf, key.Public(), parent.PrivateKey)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}
