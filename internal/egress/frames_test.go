package egress

import (
	"bytes"
	"encoding/binary"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

const maskedKey = "[redacted]****************"

// However a message is cut, its key is masked, and all of it comes out before the next.
func FuzzMaskMessages(f *testing.F) {
	for _, before := range []uint16{0, 120, bufferSize - 5, 65000} {
		f.Add(before, uint8(7))
	}
	f.Fuzz(func(t *testing.T, before uint16, cut uint8) {
		keys, filler := secrets{[]byte(testKey)}, strings.Repeat("x", int(before))
		message, want := []byte(filler+testKey+"end"), filler+maskedKey+"end"

		call := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
		if got, err := io.ReadAll(maskGRPC(bytes.NewReader(call), keys)); err != nil || string(got) != string(call[:5])+want {
			t.Errorf("gRPC: %d bytes, %v", len(got), err)
		}

		const text, ping = 1, 9
		var frames bytes.Buffer
		at := int(before) + int(cut)%len(testKey)
		writeFrame(&frames, text, message[:at])
		writeFrame(&frames, frameFinal|ping, []byte(testKey))
		writeFrame(&frames, frameFinal, message[at:])
		var data, control strings.Builder
		for from, final, opcode := maskWebSocket(&frames, keys), false, byte(text); !final; {
			first, size, err := readFrameHeader(from)
			check(t, err)
			to := &control
			if first&frameControl == 0 {
				if first&frameOpcode != opcode {
					t.Fatalf("a fragment starts with %#x", first)
				}
				to, final, opcode = &data, first&frameFinal != 0, 0
			}
			_, err = io.CopyN(to, from, int64(size))
			check(t, err)
		}
		if data.String() != want || control.String() != maskedKey {
			t.Errorf("WebSocket: %d bytes, and the ping %q", data.Len(), &control)
		}
	})
}

func FuzzMaskAnyFrames(f *testing.F) {
	f.Add([]byte("\xc1\x1a"))             // compressed
	f.Add([]byte("\x01\x00\x00\x00\x1a")) // and so for gRPC
	f.Fuzz(func(t *testing.T, start []byte) {
		for _, mask := range []func(io.Reader, secrets) io.Reader{maskGRPC, maskWebSocket} {
			got, _ := io.ReadAll(mask(strings.NewReader(string(start)+testKey), secrets{[]byte(testKey)}))
			if bytes.Contains(got, []byte(testKey)) {
				t.Fatalf("%q", got)
			}
		}
	})
}

func TestAMessageThatEndsInsideAKeyIsNotPassedOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := testKey[:len(testKey)-1]
		message := string(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(start)))) + start
		for _, c := range []struct {
			pause  time.Duration
			rest   string
			passes bool
		}{{0, testKey[len(start):], false}, {messagePause / 2, testKey[len(start):], false}, {0, message, true}, {time.Hour, "", true}} {
			from, to := io.Pipe()
			go func() {
				_, _ = io.WriteString(to, message)
				time.Sleep(c.pause)
				_, _ = io.WriteString(to, c.rest)
				_ = to.Close()
			}()
			masked, began := maskGRPC(from, secrets{[]byte(testKey)}), time.Now()
			_, err := io.ReadFull(masked, make([]byte, len(message)))
			if (err == nil) != c.passes || time.Since(began) > messagePause {
				t.Errorf("%+v: got %v after %v", c, err, time.Since(began))
			}
			if rest, err := io.ReadAll(masked); c.passes && (err != nil || string(rest) != c.rest) {
				t.Errorf("%+v: then came %q, %v", c, rest, err)
			}
		}
	})
}

func TestAKeyThatBeginsInAMessagesLengthIsMasked(t *testing.T) {
	for zeros := 1; zeros <= 4; zeros++ {
		reply := strings.Repeat("\x00", zeros) + testKey + strings.Repeat(" ", 2*bufferSize)
		got, _ := io.ReadAll(maskGRPC(strings.NewReader(reply), secrets{[]byte(testKey)})) // the rest is no message
		if !bytes.HasPrefix(got[min(zeros, len(got)):], []byte(maskedKey)) {
			t.Errorf("after %d zeros: %.40q", zeros, got)
		}
	}
}

func TestAWebSocketWithAKeyMustBeNamed(t *testing.T) {
	w := newWorld(t, inspected+`, {host = "api.example.com", methods = ["websocket"], paths = ["/v1/talk"], ca_file = "ca.pem"}`, nil)
	upgrade := []string{"Connection: upgrade", "Upgrade: websocket", "Authorization: " + placeholder, "Sec-WebSocket-Extensions: permessage-deflate"}
	w.want("egress/upgrade", "GET", "https://api.example.com/v1/a", upgrade...)
	// The key belongs to the rule that admits no WebSocket.
	if seen := w.want("egress/2", "GET", "https://api.example.com/v1/talk", upgrade...).Header; seen.Get("Authorization") != placeholder || seen["Sec-Websocket-Extensions"] != nil {
		t.Errorf("the server saw %v", seen)
	}
}

func TestHTTP2IsJudgedAndMasked(t *testing.T) {
	w := newWorld(t, inspected, func(rw http.ResponseWriter, r *http.Request) {
		rw.Header().Set("Trailer", "X-Echo")
		_, _ = io.WriteString(rw, "body")
		rw.Header().Set("X-Echo", r.Header.Get("Authorization"))
	})
	transport := w.client.Transport.(*http.Transport)
	transport.Protocols = new(http.Protocols)
	transport.Protocols.SetHTTP2(true)
	w.want("egress/request", "POST", "https://api.example.com/v1/a")
	w.want("egress/malformed", "GET", "https://api.example.com/v1/..%2fadmin")
	w.want("egress/mismatch", "GET", "https://api.example.com/v1/a", "Host: example.com")
	if got := w.do("GET", "https://api.example.com/v1/a", "Authorization: "+placeholder); !strings.Contains(got, "bodymap[X-Echo:["+maskedKey) {
		t.Error(got)
	}
}
