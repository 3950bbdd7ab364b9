package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"agent-supervisor/internal/fault"
)

const (
	// maxRetries bounds the unreadable tool calls that are asked for again, in a row.
	maxRetries = 3
	// maxRepeats is the number of calls in a row, each with a result that it
	// has had before, after which a model is stopped.
	maxRepeats = 4
)

// run is the state of one task.
type run struct {
	Task
	agent    *Agent
	model    Model
	dialect  dialect
	window   window
	tools    toolbox
	messages []Message
	// correction is sent after the conversation, and is no part of it.
	correction []Message
	steps      int
	spoke      bool // OnText was called
	// Since the last good reply: unreadable calls, and whether an empty reply was asked for again.
	retries int
	nudged  bool
	// seen holds each call with its result, and repeats counts those since the last new one.
	seen    map[[3]string]bool
	repeats int
	// stopped says why the model may call no more tools.
	stopped error
}

func newRun(a *Agent, task Task) *run {
	if task.OnText == nil {
		task.OnText = func(string) {}
	}
	if task.OnEvent == nil {
		task.OnEvent = func(Event) {}
	}
	if task.OnUnknownTool == nil {
		task.OnUnknownTool = func(Call) error { return nil }
	}
	if task.OnModelCall == nil {
		task.OnModelCall = func(ModelCall) error { return nil }
	}
	r := &run{
		Task: task, agent: a, model: a.Model.withDefaults(), dialect: dialectOf(a.Model.Name), tools: newToolbox(a.Tools),
		messages: []Message{{Role: RoleUser, Text: task.Text}}, seen: map[[3]string]bool{},
	}
	r.window = newWindow(r.model, r.notice)
	return r
}

func (r *run) notice(text string) { r.OnEvent(Event{Kind: Notice, Text: text}) }

func (r *run) loop(ctx context.Context) (string, error) {
	if !slices.Contains([]Protocol{ProtocolAuto, ProtocolTools, ProtocolText}, r.model.Protocol) {
		return "", fault.Errorf("unknown protocol %q", r.model.Protocol).Hint("set model.protocol to auto, tools or text")
	}
	for r.stopped == nil {
		reply, err := r.ask(ctx)
		switch {
		case err != nil:
			err = r.correct(reply, err)
		case len(reply.Calls) == 0:
			r.messages = append(r.messages, reply)
			return reply.Text, nil
		default:
			r.correction, r.retries, r.nudged = nil, 0, false
			err = r.callAll(ctx, reply)
		}
		if err != nil {
			return "", err
		}
	}
	return r.conclude(ctx)
}

// correct prepares another try after a failed reply, or returns the error if none would help.
func (r *run) correct(reply Message, err error) error {
	tell := func(text string) {
		if reply.Text != "" {
			r.correction = append(r.correction, Message{Role: RoleAssistant, Text: reply.Text})
		}
		r.correction = append(r.correction, Message{Role: RoleUser, Text: text})
	}
	switch {
	case errors.Is(err, errNoTools) && r.model.Protocol == ProtocolAuto:
		r.model.Protocol = ProtocolText
	case r.dialect.adapt(err, r.model), errors.Is(err, errOverflow) && r.window.shrink():
	case errors.Is(err, errEmpty) && !r.nudged:
		r.nudged = true
		// Ollama drops a call of a tool that does not exist, without a word.
		tell("Your reply was empty, or called a tool that does not exist. " + r.tools.available() + " Carry on with the task: call one of them, or answer.")
	case errors.Is(err, errBareCommand):
		r.nudged = true
		tell("Nothing was run. To run that, call the " + commandTool + " tool. If it is your answer, give it again.")
	case errors.Is(err, errUnreadable), errors.Is(err, errBadCall) && r.model.Protocol == ProtocolText:
		r.correction = nil
		tell("Nothing was run. " + r.tools.reminder())
		r.step()
	case errors.Is(err, errBadCall) && r.retries < maxRetries && len(r.tools) > 0:
		r.retries++
		tell("Your tool call could not be parsed, so nothing was run. Try again: make a proper tool call, with valid JSON arguments.")
		r.step()
	default:
		return err
	}
	return nil
}

// conclude asks a model that was stopped for the answer that it has.
func (r *run) conclude(ctx context.Context) (string, error) {
	request := "You can use no more tools. Give your best answer from what you have found, and say what is left undone."
	if r.model.Protocol == ProtocolText {
		request += " Start with " + doneMarker
	}
	r.correction = []Message{{Role: RoleUser, Text: request}}
	reply, err := r.ask(ctx)
	if err != nil || len(reply.Calls) > 0 {
		return "", cmp.Or(context.Cause(ctx), r.stopped)
	}
	why, remedy := fault.Split(r.stopped.Error())
	r.notice(fault.Join(why+", so its answer may be incomplete", remedy))
	r.messages = append(r.messages, reply)
	return reply.Text, nil
}

// ask gets the model's next message.
func (r *run) ask(ctx context.Context) (Message, error) {
	r.window.measure(ctx)
	request, err := r.request()
	if err != nil {
		return Message{}, err
	}
	r.OnEvent(Event{Kind: Waiting})
	stray := strayReader{tools: r.tools, earlier: slices.Concat(r.History, r.messages), insists: r.nudged || r.stopped != nil}
	reader := newReplyReader(r.model.Protocol == ProtocolText, stray, r.speaker(), func() { r.OnEvent(Event{Kind: Thinking}) })
	start := time.Now()
	got, err := r.model.stream(ctx, request, reader.add)
	if err == nil {
		err = r.window.count(got)
	}
	var reply Message
	if err == nil {
		reply, err = reader.message(r.model)
	}
	if stop := r.OnModelCall(ModelCall{got.promptTokens, got.replyTokens, time.Since(start), reply.Calls, err}); stop != nil {
		return Message{}, stop
	}
	return reply, err
}

// speaker returns the sink for one reply's text, which starts a new paragraph
// if an earlier reply said something.
func (r *run) speaker() func(string) {
	needsBreak := r.spoke
	return func(text string) {
		if needsBreak {
			text = "\n\n" + text
		}
		needsBreak, r.spoke = false, true
		r.OnText(text)
	}
}

func (r *run) stepLimit() int { return cmp.Or(r.agent.MaxSteps, DefaultMaxSteps) }

// step counts a step, and stops the model if that is one too many, or if it goes in circles.
func (r *run) step() {
	r.steps++
	if r.steps > r.stepLimit() {
		r.stopped = fault.Errorf("the model did not finish within %d steps", r.stepLimit()).
			Hintf("raise agents.%s.max_steps, or ask for less at once", cmp.Or(r.agent.Name, "default"))
	} else if r.repeats >= maxRepeats {
		r.stopped = fault.New("the model was stopped for repeating itself").Hint("reword the task, or choose a larger model.name")
	}
}

// callAll makes a reply's calls in order. Every call gets a result, even after
// an error, since servers refuse a history in which one is missing.
func (r *run) callAll(ctx context.Context, reply Message) error {
	r.messages = append(r.messages, reply)
	var err error
	for _, call := range reply.Calls {
		var output, remark string
		if err = cmp.Or(err, context.Cause(ctx)); err == nil && r.stopped == nil {
			if r.step(); r.stopped == nil {
				output, err = r.call(ctx, call)
				remark = r.repetition(call, output)
			}
		}
		if (err != nil || r.stopped != nil) && output == "" {
			output = "The task was stopped before this call was completed."
		}
		output = Shorten(cmp.Or(output, "(no output)"), cmp.Or(r.agent.MaxToolOutput, DefaultMaxToolOutput))
		r.messages = append(r.messages, Message{Role: RoleTool, Text: output + remark})
	}
	return err
}

// repetition notes a call, and returns a remark for the model if it brought nothing new.
func (r *run) repetition(call Call, output string) string {
	tool, _ := r.tools.find(call.Name)
	key := [3]string{call.Name, call.Arguments, output}
	if args, err := tool.spec.Parse(call.Arguments); err == nil {
		key[1] = fmt.Sprintf("%q", args)
	}
	if tool.spec.Polls || !r.seen[key] {
		r.seen[key], r.repeats = true, 0
		return ""
	}
	r.repeats++
	return "\n[You already made this same call, with the same result. Do not repeat it: do something different, or answer.]"
}

func (r *run) call(ctx context.Context, call Call) (string, error) {
	tool, ok := r.tools.find(call.Name)
	if !ok {
		return r.tools.unknown(), r.OnUnknownTool(call)
	}
	args, problem := tool.spec.Parse(call.Arguments)
	if problem != nil {
		return "error: " + problem.Error() + ". Try again with a corrected call.", nil //nolint:nilerr // the model can correct this
	}
	if call.Name == commandTool {
		args[commandParam] = unwrap(withoutThinking(args[commandParam]))
	}
	r.OnEvent(Event{Kind: Calling, Tool: call.Name, Args: args})
	return tool.Call(ctx, args)
}
