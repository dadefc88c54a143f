// Package vswitch is the agent's typed model of the Open_vSwitch database
// (ovs-vswitchd.conf.db(5)), on top of package ovsdb.
//
// Reads come from a mirror that changes one whole database transaction at a
// time, and that keeps its last state during an outage. Writes are gathered in
// a [Tx], which sends only what differs from the mirror.
//
// One connection holds the lock, follows the database and carries the writes,
// so no write can start once the lock is lost.
//
// A [Switch] is safe for concurrent use, and what it returns is the caller's
// own copy. A Tx belongs to one goroutine.
package vswitch

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
)

var (
	// ErrLocked means that another agent is working on the switch.
	ErrLocked = errors.New(`another agent is running on this switch (it holds the OVSDB lock "` + lockName + `"); stop it first`)
	// ErrDisconnected means that the database cannot be reached just now.
	ErrDisconnected = errors.New("not connected to ovsdb-server")
	// ErrNoBridge means that a bridge that must exist does not.
	ErrNoBridge = errors.New("no such bridge")
)

// Options say how to reach the database.
type Options struct {
	// Endpoint is unix:PATH, tcp:HOST[:PORT] or ssl:HOST[:PORT], with an IPv6 address in brackets.
	Endpoint string
	// TLS is needed for ssl:.
	TLS *tls.Config
	// Timeout bounds each exchange with the server. The default is 10 s.
	Timeout time.Duration
	// OpenManager lets Run make the server listen on a tcp: endpoint that
	// refuses connections, by adding a Manager row through db.sock in RunDir.
	OpenManager bool
	// RunDir defaults to $OVS_RUNDIR, and then to /var/run/openvswitch.
	RunDir string
	// DryRun has Run read the database once, without the lock. Writes then go to that copy alone.
	DryRun bool
}

// Changes say what to read again.
type Changes struct {
	// Ports are the sorted names of ports added, changed or removed.
	Ports []string
	// Bridges is set when a [Bridge] was added, changed or removed.
	Bridges bool
	// System is set when [System] changed, which each applied write causes.
	System bool
	// Connection is set when the connection was made or lost.
	Connection bool
}

// Switch mirrors one Open_vSwitch database.
type Switch struct {
	opts          Options
	log           *logrus.Entry
	wake, qosWake wake.Bell

	mu      sync.RWMutex
	mirror  *mirror
	unread  *changeSet
	conn    *ovsdb.Conn    // nil unless connected
	dryRun  *dryRun        // in the connection's place
	err     error          // why there is neither
	updated wake.Broadcast // at each change of the above
}

// New returns a Switch that is empty until [Switch.Run] has connected.
func New(opts Options, log *logrus.Entry) *Switch {
	if opts.Timeout <= 0 {
		opts.Timeout = 10 * time.Second
	}
	return &Switch{
		opts: opts, log: log, wake: wake.NewBell(), qosWake: wake.NewBell(),
		mirror: newMirror(nil), unread: newChangeSet(), err: ErrDisconnected,
	}
}

// Connected reports whether the mirror is complete and following the database.
func (s *Switch) Connected() bool { return s.Err() == nil }

// Err returns nil while connected, and otherwise an [ErrDisconnected] with the reason.
func (s *Switch) Err() error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.err
}

// System returns what is known of the switch as a whole.
func (s *Switch) System() System {
	s.mu.RLock()
	defer s.mu.RUnlock()
	sys := s.mirror.system
	sys.DatapathTypes = slices.Clone(sys.DatapathTypes)
	sys.InterfaceTypes = slices.Clone(sys.InterfaceTypes)
	return sys
}

// FlowRestoreWait reports whether flow-restore-wait is set or, for want of a connection, may be. The channel is
// closed at the database's next change.
func (s *Switch) FlowRestoreWait() (possible bool, changed <-chan struct{}) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.err != nil || s.mirror.system.FlowRestoreWait, s.updated.Next()
}

// Bridge returns the bridge of that name.
func (s *Switch) Bridge(name string) (Bridge, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	b, ok := s.mirror.bridges[name]
	return b.clone(), ok
}

// Bridges returns all bridges, sorted by name.
func (s *Switch) Bridges() []Bridge {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var all []Bridge
	for _, name := range slices.Sorted(maps.Keys(s.mirror.bridges)) {
		all = append(all, s.mirror.bridges[name].clone())
	}
	return all
}

// Port returns the port of that name, on whichever bridge.
func (s *Switch) Port(name string) (Port, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	p, ok := s.mirror.ports[name]
	return p.clone(), ok
}

// Ports returns a bridge's ports, its own internal one included, sorted by name.
func (s *Switch) Ports(bridge string) []Port {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.mirror.portsOf(bridge)
}

// Wake has a value ready when [Switch.TakeChanges] may have news. It serves one reader.
func (s *Switch) Wake() <-chan struct{} { return s.wake }

// TakeChanges returns what changed since the last call, including whatever
// happened during an outage. The first connection reports everything.
func (s *Switch) TakeChanges() Changes {
	s.mu.Lock()
	taken := *s.unread
	s.unread = newChangeSet()
	s.unread.qosPorts = taken.qosPorts
	s.unread.qosRows = taken.qosRows
	s.mu.Unlock()
	return Changes{Ports: set.Sorted(taken.ports), Bridges: taken.bridges, System: taken.system, Connection: taken.connection}
}

// AwaitConnected waits until [Switch.Connected] is true.
func (s *Switch) AwaitConnected(ctx context.Context) error {
	if err := s.await(ctx, func() bool { return s.err == nil }); err != nil {
		return errors.Join(s.Err(), err)
	}
	return nil
}

// AwaitApplied waits until ovs-vswitchd has applied the write that returned
// cfg. Only ctx limits the wait.
func (s *Switch) AwaitApplied(ctx context.Context, cfg int) error {
	if err := s.await(ctx, func() bool { return s.mirror.system.CurCfg >= cfg }); err != nil {
		return fmt.Errorf("wait for ovs-vswitchd to apply a change: %w", err)
	}
	return nil
}

// await waits for a condition, which it checks under the read lock.
func (s *Switch) await(ctx context.Context, done func() bool) error {
	for {
		s.mu.RLock()
		ok := done()
		updated := s.updated.Next()
		s.mu.RUnlock()
		if ok {
			return nil
		}
		select {
		case <-updated:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// change runs edit under the lock and tells those who wait.
func (s *Switch) change(edit func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit()
	s.updated.Send()
	if u := s.unread; len(u.ports) > 0 || u.bridges || u.system || u.connection {
		s.wake.Ring()
	}
	if u := s.unread; len(u.qosPorts)+len(u.qosRows) > 0 {
		s.qosWake.Ring()
	}
}

// NextCfg returns the number of the last configuration written, by anyone. It goes down if the database
// is restored or made anew.
func (s *Switch) NextCfg() int {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.mirror.nextCfg
}
