package core

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/gpu"
	"agent-supervisor/internal/links"
)

// addGPUs brings in the agent's devices, with their libraries and variables.
func addGPUs(spec *runner.Spec, cfg *config.Config, agent *config.Agent) error {
	if len(agent.GPUs) == 0 {
		return nil
	}
	needs, err := gpu.Resolve(cfg.CDIDirs, agent.GPUs)
	if err != nil {
		return fmt.Errorf("agent %q: %w", agent.Name, err)
	}
	for _, device := range needs.Devices {
		if _, err := os.Stat(device.Source); errors.Is(err, fs.ErrNotExist) {
			return fault.Errorf("agent %q: the CDI spec names the device node %s, which is absent: its kernel module is not loaded, or the spec is out of date",
				agent.Name, device.Source).Hintf("%s", gpu.Regenerate)
		}
		spec.Devices = append(spec.Devices, runner.Device{Source: device.Source, Target: device.Target})
	}
	for _, mount := range needs.Mounts {
		if _, err := links.Mode(mount.Source); err != nil {
			return fault.Errorf("agent %q: the CDI spec is out of date: %w", agent.Name, err).Hintf("%s", gpu.Regenerate)
		}
		spec.Mounts = append(spec.Mounts, runner.Mount{Source: mount.Source, Target: mount.Target})
	}
	spec.Env = append(needs.Env, spec.Env...) // the agent's own come last, and win
	return cfg.CheckAgentFolders(&config.Agent{Name: agent.Name, Mounts: needs.Mounts})
}
