package secrets

import "testing"

func TestHidesByName(t *testing.T) {
	source := Source{Path: "/nowhere/.config", Patterns: Compile([]string{".env.*", ".env.dist", "/.config/gh/", "*.pem", ".docker", "[", "/"})}
	for path, want := range map[string]bool{
		".env.local": true, "a/.env.example.local": true, ".env.dist": true, "a/b.pem": true, "gh": true, "a/.config/gh/hosts": true, ".docker/.env.example": true,
		".env.example": false, "a/.env.test.Sample": false, "env.local": false, "a/gh": false, ".config": false, "[": false,
	} {
		if got := source.Hides(path); got != want {
			t.Errorf("%s: got %v", path, got)
		}
	}
}
