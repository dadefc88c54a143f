package vswitch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"syscall"
	"time"

	wire "github.com/ovn-org/libovsdb/ovsdb"
)

const (
	// redial is short because a refused dial costs next to nothing.
	redial = 20 * time.Millisecond
	// maxPause spaces out attempts that get further and then fail, as with a bad certificate.
	maxPause = time.Second
	// managerInterval spaces out the checks of the Manager row.
	managerInterval = time.Second
)

// Run takes the lock, follows the database and reconnects until ctx ends, when
// it returns nil. It fails only for bad Options, and with [ErrLocked].
func (s *Switch) Run(ctx context.Context) error {
	e, err := s.opts.endpoint()
	if err != nil {
		return err
	}
	if s.opts.DryRun {
		return s.runDry(ctx, e)
	}
	log := s.log.WithField("endpoint", s.opts.Endpoint)
	var (
		outage      bool // one has been logged
		pause       time.Duration
		nextManager time.Time
	)
	for {
		err := s.session(ctx, e, func() {
			if outage {
				log.Info("connected to ovsdb-server")
			}
			outage, pause = false, 0
		})
		if ctx.Err() != nil {
			return nil //nolint:nilerr // being told to stop is no failure
		}
		if errors.Is(err, ErrLocked) {
			return err
		}

		expected := false
		if s.opts.OpenManager && e.scheme == "tcp" && errors.Is(err, syscall.ECONNREFUSED) && time.Now().After(nextManager) {
			added, managerErr := s.openManager(ctx, e.passive())
			if managerErr != nil {
				err = fmt.Errorf("%w, and no Manager could be added: %w", err, managerErr)
			}
			if !unreachable(managerErr) {
				nextManager = time.Now().Add(managerInterval)
			}
			expected = added
			if added {
				log.WithField("target", e.passive()).Info("added an OVSDB manager")
			}
		}
		if !outage && !expected {
			outage = true
			log.WithError(err).Warn("no connection to ovsdb-server; retrying")
		}

		pause = min(max(2*pause, redial), maxPause)
		if unreachable(err) {
			pause = redial
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pause):
		}
	}
}

// unreachable reports whether err says that nothing is listening.
func unreachable(err error) bool {
	var op *net.OpError
	return errors.As(err, &op) && op.Op == "dial" && (errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ENOENT))
}

// session lasts for one connection, and returns why it ended.
func (s *Switch) session(ctx context.Context, e endpoint, connected func()) (err error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var (
		c *conn
		w *writer
	)
	defer func() {
		err = cmp.Or(context.Cause(ctx), err)
		if errors.Is(err, io.EOF) {
			err = errors.New("the server closed the connection")
		}
		s.change(func() {
			s.dirty.connection = s.dirty.connection || s.writer != nil
			s.writer, s.err = nil, fmt.Errorf("%w at %s: %w", ErrDisconnected, s.opts.Endpoint, err)
		})
		fail(err)
		if w != nil {
			w.close()
		}
		if c != nil {
			c.close()
		}
	}()

	c, err = dial(ctx, e, s.opts)
	if err != nil {
		return err
	}
	err = c.lock()
	if err != nil {
		return err
	}
	w, err = newWriter(ctx, fail, e, s.opts)
	if err != nil {
		return err
	}
	fresh, err := c.monitor()
	// A database without its root row is brand new, and may be about to be restored.
	for err == nil && fresh.root.UUID == "" {
		s.change(func() { s.err = fmt.Errorf(`%w: its database is empty; run "ovs-vsctl init"`, ErrDisconnected) })
		var updates wire.TableUpdates2
		updates, err = c.nextUpdate()
		if err == nil {
			fresh.apply(updates, &dirt{})
		}
	}
	if err != nil {
		return err
	}
	s.change(func() {
		fresh.succeed(s.mirror, &s.dirty)
		s.mirror, s.writer, s.err, s.dirty.connection = fresh, w, nil, true
	})
	connected()
	for {
		updates, err := c.nextUpdate()
		if err != nil {
			return err
		}
		s.change(func() { s.mirror.apply(updates, &s.dirty) })
	}
}

// openManager makes sure of a Manager row, through the server's local socket.
func (s *Switch) openManager(ctx context.Context, target string) (added bool, err error) {
	c, err := dial(ctx, endpoint{"unix", filepath.Join(s.opts.runDir(), "db.sock")}, s.opts)
	if err != nil {
		return false, err
	}
	defer c.close()
	found, err := c.transact(wire.Operation{
		Op: wire.OperationSelect, Table: tableManager, Columns: []string{"target"},
		Where: []wire.Condition{wire.NewCondition("target", wire.ConditionEqual, target)},
	}, wire.Operation{Op: wire.OperationSelect, Table: tableSystem, Columns: []string{"_uuid"}})
	if err != nil || len(found[0].Rows) > 0 || len(found[1].Rows) == 0 {
		return false, err
	}
	_, err = c.transact(
		insert(tableManager, "manager", wire.Row{"target": target, "inactivity_probe": 10000}),
		mutate(tableSystem, text(found[1].Rows[0]["_uuid"]), add("manager_options", refs("manager"))))
	return err == nil, err
}

// Snapshot reads the database once, taking no lock and writing nothing. The
// result serves reads only, and is not [Switch.Connected].
func Snapshot(ctx context.Context, opts Options) (*Switch, error) {
	s := New(opts, nil)
	e, err := opts.endpoint()
	if err != nil {
		return nil, err
	}
	c, err := dial(ctx, e, s.opts)
	if err == nil {
		defer c.close()
		s.mirror, err = c.monitor()
	}
	if err != nil {
		return nil, fmt.Errorf("read OVSDB at %s: %w", opts.Endpoint, cmp.Or(ctx.Err(), err))
	}
	return s, nil
}
