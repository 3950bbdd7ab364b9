package egress

import (
	"testing"
	"time"
)

func TestACertificateFromTheFutureIsMadeAnew(t *testing.T) {
	s := newSigner(NewAuthority(t.TempDir()).Root)
	first, err := s.leaf("a.test")
	if again, _ := s.leaf("a.test"); err != nil || again != first {
		t.Fatalf("it was not kept: %v", err)
	}
	first.Leaf.NotBefore = time.Now().Add(time.Hour) // as after the clock was set back
	if next, err := s.leaf("a.test"); err != nil || next.Leaf.NotBefore.After(time.Now()) {
		t.Errorf("it is not yet valid: %v", err)
	}
}
