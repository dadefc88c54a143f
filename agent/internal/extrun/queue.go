package extrun

import (
	"maps"

	"github.com/l2agent/l2agent/internal/base/workqueue"
)

// removalTries bounds the attempts at telling of a removal, so that things that are long gone do not pile up.
const removalTries = 6

// Queue holds the keys of the things that an extension has yet to be told of, and the last error of each.
// It rings the runner's bell, and is safe for concurrent use.
type Queue[K comparable] struct {
	*workqueue.Queue[K]
	runner  *Runner
	subject func(K) string
	// errs is under the runner's mu.
	errs map[K]error
}

// NewQueue returns an empty queue. If subject is set, it names a key in the log.
func NewQueue[K comparable](r *Runner, subject func(K) string) *Queue[K] {
	if subject == nil {
		subject = func(K) string { return "" }
	}
	return &Queue[K]{Queue: workqueue.New[K](Retries.After, r.Bell), runner: r, subject: subject, errs: map[K]error{}}
}

// Done records the outcome of a key's callback. A failure is logged and counted, and the key comes back after a while.
func (q *Queue[K]) Done(key K, err error) {
	if err == nil {
		q.Reset(key)
		return
	}
	q.runner.mu.Lock()
	defer q.runner.mu.Unlock()
	q.runner.failed(q.subject(key), err)
	q.errs[key] = err
	q.Retry(key)
}

// DoneRemoval is Done for a thing that has gone. It reports whether the extension has been told, or is given up on.
func (q *Queue[K]) DoneRemoval(key K, err error) bool {
	q.Done(key, err)
	if err != nil && q.Failures(key) < removalTries {
		return false
	}
	q.Reset(key)
	return true
}

// Reset forgets a key's failures and its error. If it is due, it keeps its place.
func (q *Queue[K]) Reset(key K) {
	q.runner.mu.Lock()
	defer q.runner.mu.Unlock()
	delete(q.errs, key)
	q.Queue.Reset(key)
}

// Remove forgets all about a key.
func (q *Queue[K]) Remove(key K) {
	q.Reset(key)
	q.Queue.Remove(key)
}

// Errors returns the last error of each key that is failing.
func (q *Queue[K]) Errors() map[K]error {
	q.runner.mu.Lock()
	defer q.runner.mu.Unlock()
	return maps.Clone(q.errs)
}
