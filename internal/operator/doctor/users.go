package doctor

import (
	"context"
	"maps"
	"os"
	"slices"
	"syscall"
)

// checkUsers looks, where commands have a uid of their own, for what that uid could
// take or change if one of them left its sandbox.
func checkUsers(ctx context.Context, s Subject) (checks []Check) {
	uid, cfg := s.Pipeline.RunnerUID(), s.Config
	if uid == os.Getuid() {
		return nil
	}
	commands, monitor := userName(uid), userName(os.Getuid())
	secrets := cfg.SecretFiles()
	for _, file := range slices.Concat(secrets, slices.Sorted(maps.Keys(cfg.Sources)), []string{cfg.StateDir, cfg.AuditDir()}) {
		id, who := "users/"+file, commands+", the user that commands run as, "
		info, err := os.Stat(file)
		found, _ := s.Pipeline.Survey(ctx, file, false) // what it cannot reach, it cannot use
		switch {
		case err == nil && int(info.Sys().(*syscall.Stat_t).Uid) == uid:
			checks = append(checks, Check{id, Fail, who + "owns it", shell("sudo", "chown", monitor, file) + ", and keep it out of the agents' folders"})
		case found.Readable && slices.Contains(secrets, file):
			checks = append(checks, Check{id, Fail, who + "can read it", shell("sudo", "chown", monitor, file) + " && " + shell("sudo", "chmod", "600", file)})
		case found.Writable:
			checks = append(checks, Check{id, Fail, who + "can change it", shell("sudo", "chmod", "go-w", file)})
		}
	}
	if checks == nil {
		return []Check{passed("users", "commands run as "+commands+", which owns no key, policy or log, and can read no key")}
	}
	return checks
}
