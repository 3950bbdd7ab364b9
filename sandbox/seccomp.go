package sandbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"sync"

	"github.com/opencontainers/runtime-spec/specs-go"
	seccomp "github.com/seccomp/libseccomp-golang"
	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fault"
	"agent-supervisor/sandbox/internal/wire"
	profiles "agent-supervisor/seccomp-profiles"
)

var (
	plainFilters = sync.OnceValues(func() ([][]byte, error) { return compileFilters(profiles.Default()) })
	debugFilters = sync.OnceValues(func() ([][]byte, error) { return compileFilters(profiles.Default(), profiles.Debug()) })
)

// filtersFor returns what gives a spec's BPF programs for this architecture.
func filtersFor(spec *Spec) func() ([][]byte, error) {
	if spec.Debug {
		return debugFilters
	}
	return plainFilters
}

// compileFilters joins the lists of allowed calls in one program, and adds the
// exceptions as a second.
func compileFilters(allowed ...string) (programs [][]byte, err error) {
	for _, texts := range [][]string{allowed, {profiles.Terminal()}} {
		program, err := compileProfile(texts...)
		if err != nil {
			return nil, fault.Errorf("compile the seccomp profile: %w", err).
				Hint("the sandbox needs libseccomp 2.5 and a kernel with seccomp filters")
		}
		programs = append(programs, program)
	}
	return programs, nil
}

func compileProfile(texts ...string) ([]byte, error) {
	var profile specs.LinuxSeccomp
	for _, text := range texts {
		var part specs.LinuxSeccomp
		if err := json.Unmarshal([]byte(text), &part); err != nil {
			return nil, err
		}
		profile.DefaultAction, profile.Syscalls = part.DefaultAction, append(profile.Syscalls, part.Syscalls...)
	}
	// What a profile refuses by default goes to init, which counts the call
	// and fails it. Refusals with a rule of their own stay silent.
	fallback := seccomp.ActNotify
	if profile.DefaultAction == specs.ActAllow {
		fallback = seccomp.ActAllow
	}
	filter, err := seccomp.NewFilter(fallback)
	if err != nil {
		return nil, err
	}
	defer filter.Release()
	// The filter knows the native ABI alone, so i386, x32 and arm32 calls kill.
	if err := filter.SetBadArchAction(seccomp.ActKillProcess); err != nil {
		return nil, err
	}
	for _, rule := range profile.Syscalls {
		if err := addRule(filter, rule); err != nil {
			return nil, fmt.Errorf("%v: %w", rule.Names, err)
		}
	}
	return exportFilter(filter)
}

func addRule(filter *seccomp.ScmpFilter, rule specs.LinuxSyscall) error {
	action := seccomp.ActAllow
	if rule.Action == specs.ActErrno && rule.ErrnoRet != nil {
		action = seccomp.ActErrno.SetReturnCode(int16(*rule.ErrnoRet))
	} else if rule.Action != specs.ActAllow {
		return fmt.Errorf("unsupported action %s", rule.Action)
	}
	var conditions []seccomp.ScmpCondition
	for _, arg := range rule.Args {
		condition := seccomp.ScmpCondition{Argument: arg.Index, Op: seccomp.CompareEqual, Operand1: arg.Value, Operand2: arg.ValueTwo}
		if arg.Op == specs.OpMaskedEqual {
			condition.Op = seccomp.CompareMaskedEqual
		} else if arg.Op != specs.OpEqualTo {
			return fmt.Errorf("unsupported comparison %s", arg.Op)
		}
		conditions = append(conditions, condition)
	}
	for _, name := range rule.Names {
		call, err := seccomp.GetSyscallFromName(name)
		if errors.Is(err, seccomp.ErrSyscallDoesNotExist) || err == nil && call < 0 {
			continue // newer than libseccomp, or not on this architecture
		}
		if err == nil {
			err = filter.AddRuleConditional(call, action, conditions)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func exportFilter(filter *seccomp.ScmpFilter) ([]byte, error) {
	file, err := memoryFile("seccomp")
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	if err := filter.ExportBPF(file); err != nil {
		return nil, err
	}
	return io.ReadAll(io.NewSectionReader(file, 0, unix.BPF_MAXINSNS*unix.SizeofSockFilter))
}

func memoryFile(name string) (*os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	return os.NewFile(uintptr(fd), name), nil
}

// nameRefusals turns init's counts by number into counts by name.
func nameRefusals(counts map[int32]int) map[string]int {
	if len(counts) == 0 {
		return nil
	}
	named := map[string]int{}
	for number, count := range counts {
		name, err := seccomp.ScmpSyscall(number).GetName()
		if err != nil {
			name = "syscall_" + strconv.Itoa(int(number))
		}
		if count > 0 && len(named) < wire.MaxRefused {
			named[name] = count
		}
	}
	return named
}
