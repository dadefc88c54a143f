package vswitch

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
)

const (
	lockName = "l2agent"
	// lockTimeout is how long a dying predecessor may take to let go.
	lockTimeout = time.Second
	// maxProbe is the longest silence before the server is asked for an echo.
	maxProbe = 5 * time.Second
	// maxMessage bounds a reply or an update. The largest is the whole database, at about 1 KiB a port.
	maxMessage = 64 << 20
)

// dial sets no limit on a request as a whole: a server that keeps talking may take long over a large database.
func (s *Switch) dial(ctx context.Context, e endpoint) (*ovsdb.Conn, error) {
	timeout := s.opts.Timeout
	return ovsdb.Dial(ctx, e.String(), ovsdb.ConnOptions{
		Database: ovsdb.OpenVSwitch, TLS: s.opts.TLS, DialTimeout: timeout, WriteTimeout: timeout,
		Probe: min(timeout/2, maxProbe), ProbeTimeout: timeout, MaxMessage: maxMessage,
	})
}

// session lasts for one connection, and returns why it ended.
func (s *Switch) session(ctx context.Context, e endpoint, connected func()) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	conn, err := s.dial(ctx, e)
	if err != nil {
		return s.disconnect(err)
	}
	defer conn.Close()
	if err := lock(ctx, conn, func() { fail(ErrLocked) }); err != nil {
		return s.disconnect(err)
	}
	err = s.follow(ctx, conn, connected)
	return s.disconnect(cmp.Or(context.Cause(ctx), err))
}

// disconnect records why there is no connection, and returns the same.
func (s *Switch) disconnect(why error) error {
	s.change(func() {
		s.unread.connection = s.unread.connection || s.conn != nil
		s.conn = nil
		s.err = fmt.Errorf("%w at %s: %w", ErrDisconnected, s.opts.Endpoint, why)
	})
	return why
}

// lock takes the agent's lock. After a refusal the connection must be closed, to give up its place in the queue.
func lock(ctx context.Context, conn *ovsdb.Conn, stolen func()) error {
	granted := wake.NewBell()
	wasHeld := false
	err := conn.Lock(ctx, lockName, func(held bool) {
		if held {
			granted.Ring()
		} else if wasHeld {
			stolen()
		}
		wasHeld = held
	})
	if err != nil {
		return err
	}
	select {
	case <-granted:
		return nil
	case <-conn.Done():
		return conn.Err()
	case <-time.After(lockTimeout):
		return ErrLocked
	}
}

// follow replaces the mirror, and then keeps it up to date until the connection ends.
func (s *Switch) follow(ctx context.Context, conn *ovsdb.Conn, connected func()) error {
	contents, monitor, err := conn.Monitor(ctx, monitored)
	if err != nil {
		return err
	}
	fresh := newMirror(contents)
	// A database without its root row is brand new, and may be about to be restored.
	for fresh.root == "" {
		s.change(func() { s.err = fmt.Errorf(`%w: its database is empty; run "ovs-vsctl init"`, ErrDisconnected) })
		changes, err := monitor.Next()
		if err != nil {
			return err
		}
		fresh.apply(changes, newChangeSet())
	}
	s.change(func() {
		s.replaceMirror(fresh)
		s.conn = conn
		s.err = nil
		s.unread.connection = true
	})
	connected()
	for {
		changes, err := monitor.Next()
		if err != nil {
			return err
		}
		s.change(func() { s.mirror.apply(changes, s.unread) })
	}
}

func (s *Switch) replaceMirror(fresh *mirror) {
	fresh.takeOver(s.mirror, s.unread)
	s.mirror = fresh
}

// Snapshot reads the database once, taking no lock and writing nothing. The
// result serves reads only, and is not [Switch.Connected].
func Snapshot(ctx context.Context, opts Options) (*Switch, error) {
	e, err := opts.endpoint()
	if err != nil {
		return nil, err
	}
	s := New(opts, nil)
	db, err := s.readOnce(ctx, e)
	if err != nil {
		return nil, err
	}
	s.mirror = newMirror(db.Contents())
	return s, nil
}

// readOnce hangs up, so that no write can reach the database.
func (s *Switch) readOnce(ctx context.Context, e endpoint) (*ovsdb.Copy, error) {
	failed := func(err error) error {
		return fmt.Errorf("read OVSDB at %s: %w", s.opts.Endpoint, cmp.Or(ctx.Err(), err))
	}
	conn, err := s.dial(ctx, e)
	if err != nil {
		return nil, failed(err)
	}
	defer conn.Close()
	db, err := conn.Copy(ctx, monitored)
	if err != nil {
		return nil, failed(err)
	}
	return db, nil
}
