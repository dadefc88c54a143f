package extrun

import (
	"maps"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/extapi"
)

// MissedDeadline is logged for each callback that is late, whether or not it succeeds in the end.
const MissedDeadline = "extension missed its deadline"

// Status is what a Runner knows of its extension. Each Queue has its own errors.
type Status struct {
	Synced   bool
	Failures uint64
	// Errors says why a callback is stuck, why the extension has not started and why its Run has failed, in that order.
	Errors []error
	// Problems holds what the extension has reported, by subject.
	Problems map[string]error
	// Metrics is sorted by name.
	Metrics []*extapi.Metric
}

// Status returns a copy.
func (r *Runner) Status() Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := Status{Synced: r.synced, Failures: r.failures, Problems: maps.Clone(r.problems)}
	for _, err := range []error{r.stuckErr, r.startErr, r.runErr} {
		if err != nil {
			s.Errors = append(s.Errors, err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.metrics)) {
		s.Metrics = append(s.Metrics, r.metrics[name])
	}
	return s
}

// Stalled reports whether the queue stands still, as the extension has failed to start or a callback is past its deadline.
func (r *Runner) Stalled() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.startErr != nil || r.stuckErr != nil
}

// Synced reports whether MarkSynced has been called.
func (r *Runner) Synced() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.synced
}

// MarkSynced records that the extension has dealt with all that was there at the start.
func (r *Runner) MarkSynced() {
	r.mu.Lock()
	r.synced = true
	r.mu.Unlock()
	r.Log.Info("extension synced")
}

// SetProblem records a problem that the extension reports, and logs it if it is new. Nil takes it back.
func (r *Runner) SetProblem(subject string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err == nil {
		delete(r.problems, subject)
		return
	}
	if old := r.problems[subject]; old == nil || old.Error() != err.Error() {
		r.errors.write(r.logFor(subject).WithError(err), "extension reports a problem")
	}
	r.problems[subject] = err
}

// Metric returns the extension's metric of this name, which it makes at first use.
func (r *Runner) Metric(name, help string, counter bool) *extapi.Metric {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.metrics[name] == nil {
		r.metrics[name] = &extapi.Metric{Name: name, Help: help, Counter: counter}
	}
	return r.metrics[name]
}

// Failed logs and counts a failure that no Queue knows of. The subject may be empty.
func (r *Runner) Failed(subject string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failed(subject, err)
}

// failed is called with mu held.
func (r *Runner) failed(subject string, err error) {
	r.failures++
	r.errors.write(r.logFor(subject).WithError(err), r.opts.FailureMessage)
}

// setReason sets or clears one of the reasons for being degraded.
func (r *Runner) setReason(reason *error, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	*reason = err
	if err != nil {
		r.failed("", err)
	}
}

func (r *Runner) setStuck(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stuckErr = err
	if err == nil {
		return
	}
	r.failures++
	r.errors.write(r.Log.WithError(err), MissedDeadline)
}

func (r *Runner) logFor(subject string) *logrus.Entry {
	if subject == "" {
		return r.Log
	}
	return r.Log.WithField(r.opts.SubjectField, subject)
}
