package ovnmonitor

import (
	"context"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/base/backoff"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
)

var retry = backoff.Policy{First: 250 * time.Millisecond, Max: 15 * time.Second}

// receiver is a service that wants to hear of ports. The first four methods are called with the monitor's mutex
// held, on a standby too, and do not wait.
type receiver interface {
	// loaded gets the first contents of the Northbound database.
	loaded(ports map[string]port)
	changed(p port, own bool)
	tookOver(ports map[string]port)
	steppedDown()
	// run does the background work, until ctx ends.
	run(ctx context.Context)
	// deliver settles, postpones or promotes each report, unless it fails. It returns for how long to let others gather.
	deliver(ctx context.Context, batch []report) (time.Duration, error)
}

// sink is the way to one receiver.
type sink struct {
	*outbox
	receiver
	log *logrus.Entry
	// maxChanges and maxChecks bound a batch.
	maxChanges, maxChecks int

	statusMu sync.Mutex
	status   control.MonitorSink
}

func newSink(name string, log *logrus.Entry, maxChanges, maxChecks int) *sink {
	return &sink{
		outbox: newOutbox(), log: log.WithField("sink", name), maxChanges: maxChanges, maxChecks: maxChecks, status: control.MonitorSink{Name: name},
	}
}

func (s *sink) count(delivered, dropped int) {
	s.statusMu.Lock()
	defer s.statusMu.Unlock()
	s.status.Delivered += uint64(delivered)
	s.status.Dropped += uint64(dropped)
}

// note records how a request went, and logs a failure that is not the one before.
func (s *sink) note(err error) {
	s.statusMu.Lock()
	defer s.statusMu.Unlock()
	switch {
	case err != nil:
		s.status.Failures++
		if s.status.Problem != err.Error() {
			s.status.Problem = err.Error()
			s.log.WithError(err).Warn("cannot report the status of ports; retrying")
		}
	case s.status.Problem != "":
		s.status.Problem = ""
		s.log.Info("reporting the status of ports again")
	}
}

func (s *sink) snapshot() control.MonitorSink {
	s.statusMu.Lock()
	status := s.status
	s.statusMu.Unlock()
	// A failure is no problem once nothing is owed.
	status.Pending = s.len()
	if status.Pending == 0 {
		status.Problem = ""
	}
	return status
}

// drain delivers reports until term ends, which it does with the lock.
func (s *sink) drain(term context.Context, nb *ovsdb.Client, migrating func(port string) bool) {
	defer func() {
		s.statusMu.Lock()
		defer s.statusMu.Unlock()
		s.status.Problem = ""
	}()
	for failures := 0; s.awaitWork(term); {
		// The answer shows that the lock is still ours, even after a long freeze, and comes after every change
		// that was under way. So what a deposed holder sends was true a moment ago. Nothing is written.
		if _, err := nb.Transact(term, ovsdb.Assert(lockName)); err != nil {
			retry.Sleep(term, 1)
			continue
		}
		batch := s.holdBack(s.take(s.maxChanges, s.maxChecks), migrating)
		if batch == nil {
			continue
		}
		pause, err := s.deliver(term, batch)
		if term.Err() != nil {
			s.finish(batch)
			return
		}
		s.note(err)
		if err == nil {
			failures = 0
		} else {
			failures++
			pause = retry.After(failures)
			// In case it is one of these ports that the receiver chokes on.
			for _, r := range batch {
				s.postpone(r)
			}
		}
		s.finish(batch)
		backoff.Policy{First: pause, Max: pause}.Sleep(term, 1)
	}
}

// holdBack postpones each ACTIVE of a migrating port, such as one of a sync or a takeover, and returns the other
// reports. Nova would take it to mean that the target is ready.
func (s *sink) holdBack(batch []report, migrating func(port string) bool) (rest []report) {
	for _, r := range batch {
		if r.active && migrating(r.port) {
			s.postpone(r)
		} else {
			rest = append(rest, r)
		}
	}
	return rest
}

func (s *sink) awaitWork(term context.Context) bool {
	for term.Err() == nil && !s.anyDue() {
		select {
		case <-term.Done():
		case <-s.ready:
		}
	}
	return term.Err() == nil
}
