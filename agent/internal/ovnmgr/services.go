package ovnmgr

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/l2agent/l2agent/extensions/ovn"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/extapi"
	"github.com/l2agent/l2agent/internal/extapi/ovnhost"
	"github.com/l2agent/l2agent/internal/extapi/sealed"
	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
)

// maxProblems bounds those that one extension shows. The log has all of them.
const maxProblems = 20

func (w *worker) newAPI() *ovn.API {
	return sealed.New[ovn.API](ovnhost.Host{Config: w.m.cfg, Log: w.Log, Services: w})
}

// Schedule implements the API's method.
func (w *worker) Schedule(name string, task func(context.Context) error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.bodies[name] = task
	w.tasks.add(name)
	w.bell.Ring()
}

// Transact implements the API's method.
func (w *worker) Transact(ctx context.Context, name string, ops []ovsdb.Op) error {
	db := find(w.databases, name)
	if db == nil {
		return fmt.Errorf("the extension has declared no table of %s; add one to its Tables", name)
	}
	_, err := db.client.Transact(ctx, ops...)
	return err
}

// OutOfTouch implements the API's method.
func (w *worker) OutOfTouch(name string) time.Duration {
	if db := find(w.databases, name); db != nil {
		return db.outOfTouch()
	}
	return math.MaxInt64
}

// SetProblem implements the API's method.
func (w *worker) SetProblem(subject string, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	old := w.problems[subject]
	if err == nil {
		delete(w.problems, subject)
	} else if w.problems[subject] = err; old == nil || old.Error() != err.Error() {
		w.Errors.Write(w.Log.WithField("subject", subject).WithError(err), "extension reports a problem")
	}
}

// Metric implements the API's two methods.
func (w *worker) Metric(name, help string, counter bool) *extapi.Metric {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.metrics[name] == nil {
		w.metrics[name] = &extapi.Metric{Name: name, Help: help, Counter: counter}
	}
	return w.metrics[name]
}

func (w *worker) status() control.OVNExtension {
	name := w.ext.Name()
	w.mu.Lock()
	defer w.mu.Unlock()
	s := control.OVNExtension{
		Name: name, State: control.Syncing, Synced: w.synced, Problems: []string{},
		Queued: len(w.events.waiting) + len(w.tasks.waiting), Failures: w.failures,
	}
	for _, name := range slices.Sorted(maps.Keys(w.metrics)) {
		m := w.metrics[name]
		s.Metrics = append(s.Metrics, control.NewMetric(m.Name, m.Help, m.Counter, m.Value()))
	}
	for _, err := range []error{w.stuck, w.startErr, w.runErr} {
		if err != nil {
			s.Problems = append(s.Problems, err.Error())
		}
	}
	rest := slices.Concat(w.events.problems(), w.tasks.problems())
	for _, err := range w.lacking {
		rest = append(rest, err.Error())
	}
	for subject, err := range w.problems {
		rest = append(rest, subject+": "+err.Error())
	}
	slices.Sort(rest)
	if len(rest) > maxProblems {
		rest = append(rest[:maxProblems], fmt.Sprintf("%d more; see the log", len(rest)-maxProblems))
	}
	s.Problems = append(s.Problems, rest...)
	if len(s.Problems) > 0 {
		s.State = control.Degraded
	} else if w.synced {
		s.State = control.Ready
	}
	return s
}
