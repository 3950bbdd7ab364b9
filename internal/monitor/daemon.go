package monitor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	sd "github.com/coreos/go-systemd/v22/daemon"

	"agent-supervisor/audit"
	"agent-supervisor/internal/api"
	"agent-supervisor/internal/broker"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/insight/review"
	"agent-supervisor/internal/operator/socket"
	"agent-supervisor/internal/who"
)

// A daemon is the running service.
type daemon struct {
	*parts
	// work is the context of every request. It ends only when a drain has run
	// out of time.
	work     context.Context
	abort    context.CancelCauseFunc
	requests sync.WaitGroup
	readers  readers

	// started is the configuration that was on disk at the start.
	started *config.Config
	// runner is nil unless it is another process.
	runner *runner.Remote

	reloading sync.Mutex
	ledger    review.Ledger // as it was last stored
}

// Serve runs the service until ctx ends, and then drains it. With no runner it
// builds the sandboxes itself.
func Serve(ctx context.Context, onDisk *config.Config, version string, roles broker.Roles, apart *runner.Remote) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)

	if err := onDisk.CheckFolders(); err != nil {
		return err
	}
	cfg, err := startingConfig(onDisk)
	if err != nil {
		return err
	}
	if onDisk.Channels.Socket.Group != "" {
		// The group must get through to a socket in there; nothing else is open to it.
		_ = os.MkdirAll(cfg.StateDir, 0o711)
	}
	if err := claimState(cfg.StateDir); err != nil {
		return err
	}
	listener, err := socket.Listen(cfg.Channels.Socket)
	if err != nil {
		return err
	}
	defer listener.Release()
	defer listener.Close()
	if apart != nil {
		if err := apart.Open(ctx, cfg.StateDir); err != nil {
			return err
		}
	}

	d := &daemon{started: onDisk, runner: apart}
	d.work, d.abort = context.WithCancelCause(context.WithoutCancel(ctx))
	defer d.abort(nil)
	d.readers.logClosed = make(chan struct{})
	defer d.readers.finish()
	d.parts = newParts(d.work, cfg, version, roles, apart)
	d.api.Service = d
	err = d.serve(ctx, listener, hangups)
	d.log.alarm.close()
	d.api.Broker.Close()
	return errors.Join(err, d.api.Pipeline.Close(), d.api.Detached.Close(), d.note("stopped"), d.api.Store.Close(), d.log.Close())
}

func (d *daemon) serve(ctx context.Context, listener *socket.Listener, hangups <-chan os.Signal) error {
	if err := d.note("started"); err != nil {
		return fmt.Errorf("cannot write the audit log: %w", err)
	}
	d.api.Pipeline.RecoverStages()
	// A channel may have just made its token.
	if err := d.api.Broker.Switch(d.api.Config(), func() { d.redactor.learn(d.api.Config()) }); err != nil {
		return err
	}
	if err := d.noteStart(); err != nil {
		d.api.Broker.Drain()
		return err
	}
	d.noteTokens(who.Caller{})
	server := d.socketServer()
	defer d.drain(server)
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(api.Limit(listener)) }()
	slog.Info("ready", "socket", d.api.Config().Channels.Socket.Path, "config", d.api.Config().Path)
	notify(sd.SdNotifyReady)

	var watchdog <-chan time.Time
	if interval, err := sd.SdWatchdogEnabled(false); err == nil && interval > 0 {
		watchdog = time.Tick(interval / 3)
	}
	hourly := time.Tick(time.Hour)
	var lost <-chan struct{}
	if d.runner != nil {
		lost = d.runner.Lost()
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-lost:
			d.abort(errRunnerLost)
			return errors.Join(errRunnerLost, d.note("the runner died"))
		case err := <-failed:
			return fmt.Errorf("the socket failed: %w", err)
		case <-hangups:
			// Reload logs and records a failure, and there is nobody else to tell.
			_, _ = d.Reload(who.Caller{Channel: "signal"})
		case <-hourly:
			go d.api.Pipeline.ExpireScratch()
		case <-watchdog:
			// Neither a deadlocked pipeline nor a hung runner may look alive.
			d.api.Pipeline.Sessions()
			if d.runner == nil || d.runner.Ping(ctx) == nil {
				notify(sd.SdNotifyWatchdog)
			}
		}
	}
}

var errRunnerLost = errors.New("the runner died, and every sandbox with it")

// drain takes no new requests, declines those that wait for a person, and
// gives the rest service.drain_timeout to finish.
func (d *daemon) drain(server *http.Server) {
	notify(sd.SdNotifyStopping)
	slog.Info("stopping")
	d.api.Broker.Approvals.Close()
	timeout := d.api.Config().Service.DrainTimeout.Duration
	cancel := time.AfterFunc(timeout, func() { d.abort(errors.New("the service stopped")) })
	defer cancel.Stop()
	// Cancelled requests get a moment to send their answers.
	ctx, done := context.WithTimeout(context.Background(), timeout+5*time.Second)
	defer done()
	var stopping sync.WaitGroup
	stopping.Go(d.api.Broker.Drain)
	stopping.Go(d.api.Pipeline.EndDetached)
	if server.Shutdown(ctx) != nil {
		_ = server.Close()
	}
	stopping.Wait()
	d.requests.Wait()
}

// note records a change in the service's own state.
func (d *daemon) note(what string) error {
	return d.log.Append(audit.Record{Event: audit.EventService, Reason: what, Detail: map[string]string{"version": d.api.Version}})
}

// notify tells systemd of a state. Without systemd it does nothing.
func notify(state string) {
	if _, err := sd.SdNotify(false, state); err != nil {
		slog.Warn("cannot notify systemd", "error", err)
	}
}
