package reconcile

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/flowmgr"
)

// Tasks records how each piece of work other than a port went. A failure is logged when it is new, shown by
// status, and marked dirty again at the next poll or reconnection.
type Tasks struct {
	log *logrus.Entry
	// retries holds, by task, the function that marks it dirty.
	retries map[string]func()
	// retried names the tasks that the present pass tries again.
	retried set.Set[string]

	mu       sync.Mutex
	problems map[string]string
}

// NewTasks returns a record without failures.
func NewTasks(log *logrus.Entry) *Tasks {
	return &Tasks{log: log, retries: map[string]func(){}, retried: set.Of[string](), problems: map[string]string{}}
}

// Done records the outcome of a task. If it failed, retry is called later.
func (t *Tasks) Done(task string, err error, retry func()) {
	t.Report(task, err)
	if err != nil {
		t.retries[task] = retry
	}
}

// FlowsDone is Done for a write of flows. A bridge that is away has its own line in the log and in status.
func (t *Tasks) FlowsDone(task string, err error, retry func()) {
	if errors.Is(err, flowmgr.ErrDisconnected) {
		t.retries[task] = retry
		return
	}
	t.Done(task, err, retry)
}

// Clear is for a task that is no longer needed.
func (t *Tasks) Clear(task string) { t.SetProblem(task, nil) }

// Retry marks all that has failed dirty.
func (t *Tasks) Retry() {
	for task, retry := range t.retries {
		delete(t.retries, task)
		t.retried.Add(task)
		retry()
	}
}

// EndPass clears the problems of the tasks that were tried again and found nothing left to do.
func (t *Tasks) EndPass() {
	for task := range t.retried.Take() {
		if t.retries[task] == nil {
			t.Clear(task)
		}
	}
}

// Report is Done for a task that retries by itself. It is safe for concurrent use.
func (t *Tasks) Report(task string, err error) {
	isNew := t.SetProblem(task, err)
	if isNew {
		t.log.WithField("task", task).WithError(err).Error("task failed; retrying")
	}
}

// Unenforced shows, as one problem, the things of a kind that no retry can mend.
func (t *Tasks) Unenforced(kind string, list []string) {
	const shown = 3
	var err error
	if len(list) > shown {
		err = fmt.Errorf("%s; and %d more", strings.Join(list[:shown], "; "), len(list)-shown)
	} else if len(list) > 0 {
		err = errors.New(strings.Join(list, "; "))
	}
	isNew := t.SetProblem(kind, err)
	if isNew {
		t.log.WithError(err).Error(kind)
	}
}

// SetProblem records or, for nil, clears a problem, and reports whether it is new. It is safe for concurrent use.
func (t *Tasks) SetProblem(what string, err error) (isNew bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err == nil {
		delete(t.problems, what)
		return false
	}
	isNew = t.problems[what] != err.Error()
	t.problems[what] = err.Error()
	return isNew
}

// Problems lists what is wrong, in a fixed order. It is safe for concurrent use.
func (t *Tasks) Problems() (lines []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, what := range slices.Sorted(maps.Keys(t.problems)) {
		lines = append(lines, what+": "+t.problems[what])
	}
	return lines
}
