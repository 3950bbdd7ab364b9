package monitor

import (
	"errors"
	"fmt"
	"log/slog"

	sd "github.com/coreos/go-systemd/v22/daemon"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/insight/review"
	"agent-supervisor/internal/operator"
	"agent-supervisor/internal/rulebook"
	"agent-supervisor/internal/who"
)

// Reload implements operator.Service. It validates all of the configuration before
// it changes anything, and holds back what widens.
func (d *daemon) Reload(by who.Caller) (operator.Reloaded, error) {
	d.reloading.Lock()
	defer d.reloading.Unlock()
	notify(sd.SdNotifyReloading + "\n" + sd.SdNotifyMonotonicUsec())
	defer notify(sd.SdNotifyReady)

	reloaded := operator.Reloaded{Config: d.started.Path}
	record := audit.Record{Event: audit.EventService, Channel: by.Channel, Sender: by.Sender, Reason: "reloaded"}
	installed := false
	cfg, err := d.candidate()
	if err == nil {
		err = review.Update(cfg.StateDir, func(ledger *review.Ledger) error {
			if len(ledger.Layers) == 0 { // Losing the file must not accept anything.
				*ledger = d.ledger
			}
			known := ledger.Waiting()
			inForce, changes, err := ledger.Offer(cfg)
			if err == nil {
				err = d.install(inForce)
			}
			if err != nil {
				return err
			}
			ledger.Reopen()
			installed, reloaded.Changes, reloaded.Held = true, changes, ledger.Waiting()
			return d.noteChange(by, cfg, ledger, changeRecords(ledger, known, changes))
		})
	}
	if installed {
		d.noteTokens(by)
	}
	if err != nil && !installed {
		err = fmt.Errorf("the old configuration stays in force: %w", err)
	}
	if err != nil {
		record.Reason = err.Error()
		slog.Error("cannot reload", "error", err)
	} else {
		slog.Info("reloaded", "config", reloaded.Config)
	}
	return reloaded, errors.Join(err, d.log.Append(record))
}

// candidate reads the configuration as it is on disk now.
func (d *daemon) candidate() (*config.Config, error) {
	old := d.started
	cfg, err := config.Load(old.Path)
	if err != nil {
		return nil, err
	}
	if cfg.StateDir != old.StateDir || cfg.Channels.Socket != old.Channels.Socket || cfg.Audit != old.Audit {
		return nil, fault.New("state_dir, channels.socket and audit cannot change while the service runs").Hint("restart the service")
	}
	return cfg, cfg.CheckFolders()
}

func (d *daemon) install(cfg *config.Config) error {
	return d.api.Broker.Switch(cfg, func() {
		d.redactor.learn(cfg)
		d.log.follow(cfg)
		d.api.Pipeline.Reload(cfg)
	})
}

// startingConfig returns what a service that finds cfg on disk puts in force.
// It stores nothing, since another service may yet turn out to be running.
func startingConfig(cfg *config.Config) (*config.Config, error) {
	ledger, err := review.Read(cfg.StateDir)
	if err != nil {
		return nil, err
	}
	inForce, _, err := ledger.Offer(cfg)
	return inForce, err
}

// noteStart stores and records what startingConfig worked out.
func (d *daemon) noteStart() error {
	return review.Update(d.started.StateDir, func(ledger *review.Ledger) error {
		known := ledger.Waiting()
		_, changes, err := ledger.Offer(d.started)
		if err != nil {
			return err
		}
		records, err := d.withStoppedChanges(changeRecords(ledger, known, changes), changes, ledger.Held == nil)
		if err != nil {
			return err
		}
		return d.noteChange(who.Caller{}, d.started, ledger, records)
	})
}

// changeRecords tells the journal what an offer came to, and returns the same for the
// audit log. known is the proposal that waited before it.
func changeRecords(ledger *review.Ledger, known *review.Proposal, changes review.Changes) (records []audit.Record) {
	held := ledger.Waiting()
	if known != nil && (held == nil || held.ID != known.ID) {
		records = append(records, operator.PolicyRecord(known.ID, "superseded", nil))
	}
	switch {
	case held != nil:
		slog.Warn(held.Summary(), "accept", held.Command())
		if known == nil || known.ID != held.ID {
			records = append(records, operator.PolicyRecord(held.ID, "held", changes))
		}
	case ledger.Held != nil:
		slog.Warn("the configuration has a change of policy that was rejected, and is not in force", "id", ledger.Held.Proposal.ID)
	case len(changes.With(review.Narrows)) > 0:
		records = append(records, operator.PolicyRecord("", "applied", changes))
	}
	return records
}

// noteChange records an offer of the configuration on disk.
func (d *daemon) noteChange(by who.Caller, onDisk *config.Config, ledger *review.Ledger, records []audit.Record) error {
	d.ledger = *ledger
	for _, record := range records {
		record.Channel, record.Sender = by.Channel, by.Sender
		if err := d.log.Append(record); err != nil {
			return fmt.Errorf("cannot write the audit log: %w", err)
		}
	}
	return d.log.rules.Remember(rulebook.Look(onDisk))
}
