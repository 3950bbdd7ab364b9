package egress

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"sync"
	"time"
)

const (
	leafLife  = 7 * 24 * time.Hour
	maxLeaves = 1024
)

// A signer makes the certificates that the proxy shows to sandboxes.
type signer struct {
	// fetch returns what Authority.Root does.
	fetch func() ([]byte, error)

	mu     sync.Mutex
	root   *tls.Certificate
	leaves map[string]*tls.Certificate
}

func newSigner(fetch func() ([]byte, error)) *signer {
	return &signer{fetch: fetch, leaves: map[string]*tls.Certificate{}}
}

func (s *signer) load() error {
	if s.root != nil {
		return nil
	}
	text, err := s.fetch()
	if err != nil {
		return err
	}
	root, err := tls.X509KeyPair(text, text)
	if err == nil {
		s.root = &root
	}
	return err
}

// leaf returns a certificate for a clean host.
func (s *signer) leaf(host string) (*tls.Certificate, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// The clock may have been set back.
	if known := s.leaves[host]; known != nil && time.Until(known.Leaf.NotAfter) > leafLife/2 && time.Now().After(known.Leaf.NotBefore) {
		return known, nil
	}
	if err := s.load(); err != nil {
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
	leaf, err := issue(template, s.root)
	if err != nil {
		return nil, err
	}
	if len(s.leaves) >= maxLeaves {
		clear(s.leaves)
	}
	s.leaves[host] = leaf
	return leaf, nil
}
