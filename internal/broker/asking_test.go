package broker

import (
	"testing"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
)

func TestOneSendersConsoleCallsAreBounded(t *testing.T) {
	b := &Broker{console: &console{}}
	begin := func(sender string) (func(), error) { return b.BeginCall(Visit{Caller: who.Caller{Sender: sender}}) }
	var end func()
	for range maxAsking {
		var err error
		if end, err = begin("1001"); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := begin("1001"); fault.KindOf(err) != fault.Busy {
		t.Errorf("the call over the limit gave %v", err)
	}
	if _, err := begin("1002"); err != nil {
		t.Errorf("another sender's call gave %v", err)
	}
	end()
	if _, err := begin("1001"); err != nil {
		t.Errorf("a call after one has ended gave %v", err)
	}
}
