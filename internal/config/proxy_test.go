package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestProxy(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{"good": "\ufeffana:pw\r\n", "bare": "canary"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	const url = "url = 'http://p.example:3128'\n"
	for table, want := range map[string]string{
		"url = 'HTTPS://P.example/'":                       "Address:p.example:443 TLS:true",
		"url = 'http://[::1]:8080'":                        "Address:[::1]:8080 TLS:false",
		url + "login_file = 'good'":                        "Login:ana:pw ",
		url + "no_proxy = ['.A.example', '10.1.0.0/8']":    "Direct:[*.a.example 10.0.0.0/8]",
		url + "login_file = 'bare'":                        "has no colon",
		url + "login_file = 'missing'":                     "hint: put user:password",
		url + "no_proxy = ['a.example,b.example']":         "its own string",
		url + "ca_file = 'missing'":                        "proxy: ca_file",
		"url = 'http://ana:canary@p.example'":              "name that in login_file",
		"url = 'p.example:3128'":                           "not the address of an HTTP proxy",
		"url = 'socks5://p.example:1080'":                  "SOCKS",
		"url = 'http://p.example/proxy.pac'":               "PAC",
		"url = 'http://p.example:0'":                       "not the address",
		"no_proxy = ['a.example']\nlogin_file = 'missing'": "not the address",
	} {
		path := filepath.Join(dir, "s.toml")
		cfg, err := Restore(path, map[string][]byte{path: []byte("state_dir = 's'\n[proxy]\n" + table)})
		got := fmt.Sprint(err)
		if err == nil {
			read, err := cfg.Proxy.Read()
			got = fmt.Sprintf("%+v %v", *read, err)
			if read.LoginLost != (err != nil) || cfg.Proxy.LoginFile != "" && len(cfg.SecretFiles()) != 1 {
				t.Errorf("%s: got %s, with the secrets %q", table, got, cfg.SecretFiles())
			}
		}
		if !strings.Contains(got, want) || strings.Contains(got, "canary") {
			t.Errorf("%s: want %q, got %s", table, want, got)
		}
	}
}
