package core

import (
	"context"
	"errors"
	"testing"

	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/who"
)

func TestNoRecordNoQuestion(t *testing.T) {
	r := newRig(t, "")
	r.log.err = errors.New("disk full")
	result, _ := r.exec(who.Caller{}, "echo hi", func(context.Context, approval.Request) approval.Answer {
		t.Error("a person was asked")
		return approval.Answer{}
	})
	if result.ExitCode != ExitFailure {
		t.Errorf("%+v", result)
	}
}

func TestAnAnswerThatIsNotRecordedDoesNotStand(t *testing.T) {
	r, mine := newRig(t, ""), who.Caller{Session: "s"}
	_, release, err := r.Hold(mine)
	if err != nil {
		t.Fatal(err)
	}
	defer release()
	r.exec(mine, "echo hi", func(context.Context, approval.Request) approval.Answer {
		r.log.err = errors.New("disk full")
		return approval.Answer{Choice: approval.Always, By: "test"}
	})
	r.log.err = nil
	if result, _ := r.exec(mine, "echo hi", answer(approval.No)); result.Status != StatusDeclined {
		t.Errorf("%+v", result)
	}
}
