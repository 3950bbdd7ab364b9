package policy

import (
	"strings"
	"testing"
)

func TestPresetsThatLookAtTheGPU(t *testing.T) {
	env := Environment{LookPath: func(name string) (string, bool) { return "/usr/bin/" + name, true }}
	for line, want := range map[string][2]Decision{
		"nvidia-smi": {Ask, Allow}, "nvidia-smi -L": {Ask, Allow}, "nvidia-smi topo -m": {Ask, Allow},
		"nvidia-smi --query-gpu=name,memory.used --format=csv": {Ask, Ask}, "nvidia-smi -q -d MEMORY": {Ask, Ask},
		"nvidia-smi -L -r": {Ask, Ask}, "nvidia-smi -q -f out": {Deny, Ask}, "nvidia-smi --filename=out": {Deny, Ask},
		"nvidia-smi -l 1": {Deny, Deny}, "nvidia-smi -lms 100": {Deny, Deny}, "nvidia-smi --loop=1": {Deny, Deny},
	} {
		for i, name := range []string{"inspect", "develop"} {
			if got := preset(name+"-gpu").DecideLine(line, env); got.Decision != want[i] {
				t.Errorf("%s-gpu: %s: %+v", name, line, got)
			}
			if got := preset(name).DecideLine(line, env); got.Decision != Deny || !strings.Contains(got.Reason, name+"-gpu") {
				t.Errorf("%s: %s: %+v", name, line, got)
			}
		}
	}
}
