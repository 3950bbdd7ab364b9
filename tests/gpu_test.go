package tests

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

// gpuSpec has the shape of what nvidia-ctk writes, over harmless devices.
const gpuSpec = `cdiVersion: 0.5.0
kind: example.com/gpu
devices:
  - name: "0"
    containerEdits:
      deviceNodes: [{path: /dev/example0, hostPath: /dev/zero}]
  - name: all
    containerEdits:
      env: [EXAMPLE_VISIBLE=all]
      deviceNodes:
        - {path: /dev/example0, hostPath: /dev/zero}
        - {path: /dev/example-caps/cap1, hostPath: /dev/full}
containerEdits:
  env: [EXAMPLE_DRIVER=1.2, OVERRIDDEN=spec]
  deviceNodes: [{path: /dev/examplectl, hostPath: /dev/null}]
  mounts:
    - {hostPath: $DIR/driver/libexample.so.1.2, containerPath: /usr/lib/libexample.so.1.2, options: [ro, bind]}
    - {hostPath: $DIR/driver/icd.json, containerPath: /etc/vulkan/icd.d/example.json}
    - {hostPath: $DIR/driver/socket, containerPath: /run/example/socket}
    - {hostPath: /usr/bin/env, containerPath: /usr/bin/env}
  hooks:
    - hookName: createContainer
      path: $DIR/driver/hook
      args: [hook, create-symlinks, --link, "libexample.so.1::/usr/lib/libexample.so", --link, "libexample.so.1.2::/usr/lib/libexample.so.1"]
    - hookName: createContainer
      path: $DIR/driver/hook
      args: [hook, update-ldcache, --folder, /usr/lib]
`

func withGPUs(t *testing.T, in *harness.Install, names string) {
	t.Helper()
	in.Write("cdi/example.yaml", strings.ReplaceAll(gpuSpec, "$DIR", in.Dir))
	in.Write("driver/libexample.so.1.2", "library\n")
	in.Write("driver/icd.json", "{}\n")
	harness.Check(t, os.Chmod(in.Write("driver/hook", "#!/bin/sh\ntouch "+in.Path("hook-ran")), 0o755))
	in.Configure("cdi_dirs = [\"$DIR/cdi\"]\n" + harness.DefaultAgent + patient() + "env = { OVERRIDDEN = \"agent\" }\ngpus = [" + names + "]\n")
}

func TestIsolationGPU(t *testing.T) {
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		const (
			devices = "echo /dev/example*"
			rename  = "printf renamed >/proc/self/task/$$/comm && cat /proc/$$/comm"
		)
		withGPUs(t, in, "")
		shell(in, devices+`; echo "<$EXAMPLE_DRIVER>" /usr/lib/libexample*`).Want(t, "/dev/example*\n<> /usr/lib/libexample*\n")
		// Of /sys there is only what describes the processors, memory and the sandbox's limits.
		shell(in, "find /sys -mindepth 1 -maxdepth 2 ! -path /sys/kernel ! -path /sys/kernel/mm | sort").
			Want(t, "/sys/devices\n/sys/devices/system\n/sys/fs\n/sys/fs/cgroup\n")

		listener, err := net.Listen("unix", in.Path("driver/socket"))
		harness.Check(t, err)
		defer func() { _ = listener.Close() }()
		withGPUs(t, in, `"example.com/gpu=0"`)
		shell(in, devices).Want(t, "/dev/example0 /dev/examplectl\n")

		withGPUs(t, in, `"example.com/gpu=0", "example.com/gpu=all"`)
		for script, want := range map[string]string{
			"head -c 3 /dev/example0 | wc -c; echo >/dev/examplectl; ls /dev/example-caps": "3\ncap1\n",
			"echo $EXAMPLE_DRIVER $EXAMPLE_VISIBLE $OVERRIDDEN $LD_LIBRARY_PATH":           "1.2 all agent /usr/lib\n",
			"cat /usr/lib/libexample.so /usr/lib/libexample.so.1 /etc/vulkan/icd.d/*":      "library\nlibrary\n{}\n",
			"test -d /sys/devices && test ! -e /run/example/socket && " + rename:           "renamed\n",
		} {
			shell(in, script).Want(t, want)
		}
		for _, script := range []string{"echo >/usr/lib/libexample.so", "chmod 600 /dev/example0", "echo 1 >/proc/sys/net/ipv4/ip_forward"} {
			harness.WantAll(t, shell(in, script).Stderr, "Read-only file system")
		}
		if _, err := os.Stat(in.Path("hook-ran")); err == nil {
			t.Error("a hook was run")
		}
	})
}

// The host's libseccomp stands in for a driver that is installed in the system
// folders, and a copy of it for one that lies elsewhere.
func TestGPULibrariesResolve(t *testing.T) {
	in := harness.New(t)
	found, _ := filepath.Glob("/usr/lib/*-linux-gnu/libseccomp.so.2.*")
	if len(found) == 0 {
		t.Skip("this host has no libseccomp in a multiarch folder")
	}
	library, err := os.ReadFile(found[0])
	harness.Check(t, err)
	in.Write("driver/library", string(library))
	in.Write("cdi/example.yaml", strings.NewReplacer("$DIR", in.Dir, "$FILE", found[0], "$LIB", filepath.Dir(found[0])).Replace(`cdiVersion: 0.5.0
kind: example.com/gpu
devices:
  - name: all
    containerEdits:
      deviceNodes: [{path: /dev/dri/card1, hostPath: /dev/zero}]
      mounts:
        - {hostPath: $FILE, containerPath: $FILE}
        - {hostPath: $DIR/driver/library, containerPath: /opt/driver/libcopy.so.550.1}
      hooks:
        - hookName: createContainer
          path: /usr/bin/nvidia-cdi-hook
          args: [hook, create-symlinks, --link, "libseccomp.so.2::$LIB/libexample.so", --link, "../libseccomp.so.2::$LIB/gbm/example_gbm.so",
            "--link=libseccomp.so.2::/opt/driver/libcopy.so", --link, "../card1::/dev/dri/by-path/pci-0000:01:00.0-card",
            --link, "libseccomp.so.2::$LIB/libc.so.6", --link, "$DIR/supervisor.toml::/opt/driver/not-in-the-spec"]
        - hookName: createContainer
          path: /usr/bin/nvidia-cdi-hook
          args: [hook, update-ldcache, --folder, $LIB, --folder, /opt/driver]
`))
	in.Configure("cdi_dirs = [\"$DIR/cdi\"]\n" + harness.DefaultAgent + patient() + "gpus = [\"example.com/gpu=all\"]\n")
	// The loader complains on stderr of a library that it cannot find.
	shell(in, `LD_PRELOAD="libexample.so libcopy.so" ls /opt/driver 2>&1; echo $LD_LIBRARY_PATH; head -c 3 /dev/dri/by-path/* | wc -c; `+
		"cmp "+found[0]+" "+filepath.Dir(found[0])+"/gbm/example_gbm.so").
		Want(t, "libcopy.so\nlibcopy.so.550.1\nlibseccomp.so.2\n/opt/driver\n3\n")
}

func TestGPUFailuresNameTheirRemedy(t *testing.T) {
	in := harness.New(t)
	fails := func(parts ...string) {
		t.Helper()
		in.Run("exec", "-c", "true").WantCode(t, 125).WantError(t, parts...)
	}
	withGPUs(t, in, `"example.com/gpu=7"`)
	fails("example.com/gpu=7", "hint: gpus can hold example.com/gpu=0, example.com/gpu=all")

	withGPUs(t, in, `"example.com/gpu=all"`)
	fails("out of date", "driver/socket", "nvidia-cdi-refresh", "nvidia-ctk cdi generate")

	in.Write("cdi/example.yaml", strings.ReplaceAll(strings.ReplaceAll(gpuSpec, "/dev/full", "/dev/example-uvm"), "$DIR", in.Dir))
	fails("/dev/example-uvm, which is absent", "nvidia-cdi-refresh")

	in.Write("cdi/example.yaml", strings.ReplaceAll(strings.ReplaceAll(gpuSpec, "$DIR/driver/socket", "$DIR"), "$DIR", in.Dir))
	fails("contains the state folder")

	in.Write("cdi/example.yaml", "kind: [")
	fails("example.yaml", "nvidia-cdi-refresh", "nvidia-ctk cdi generate")
}
