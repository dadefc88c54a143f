// Package workqueue has the project's one keyed retry queue.
//
// A queue holds keys, not events: whoever takes a key looks up the present state of what it names. A key is due
// at most once, so a queue never outgrows the things that it is about.
package workqueue

import (
	"container/list"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/l2agent/l2agent/internal/base/wake"
)

// Queue hands out keys in the order in which they fell due. It is safe for concurrent use, and no method blocks
// or calls its user's code other than the back-off, so they may be called under the user's own lock.
type Queue[K comparable] struct {
	backoff func(failures int) time.Duration
	bell    wake.Bell

	mu             sync.Mutex
	order          list.List
	due            map[K]*list.Element
	addAt, retryAt timers[K]
	failures       map[K]int
}

// timers holds, by key, the timer that makes it due. Keys may share one.
type timers[K comparable] map[K]*timer

type timer struct {
	*time.Timer
	keys int
}

// cancel takes a key off its timer, which stops if that was its last.
func (ts timers[K]) cancel(key K) {
	t := ts[key]
	if t == nil {
		return
	}
	delete(ts, key)
	t.keys--
	if t.keys == 0 {
		t.Stop()
	}
}

// New returns an empty queue that rings bell whenever a key falls due. Several queues may share a bell.
// backoff gives the wait after a number of failures in a row, counted from one, as backoff.Policy.After does.
func New[K comparable](backoff func(failures int) time.Duration, bell wake.Bell) *Queue[K] {
	return &Queue[K]{
		backoff: backoff, bell: bell, due: map[K]*list.Element{},
		addAt: timers[K]{}, retryAt: timers[K]{}, failures: map[K]int{},
	}
}

// Add makes keys due. One that is due already keeps its place. Failures, and times that were set, stay.
func (q *Queue[K]) Add(keys ...K) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, key := range keys {
		q.add(key)
	}
}

func (q *Queue[K]) add(key K) {
	if q.due[key] == nil {
		q.due[key] = q.order.PushBack(key)
	}
	q.bell.Ring()
}

// AddAt makes a key due at the given time, instead of that of an earlier AddAt. It leaves a retry alone.
func (q *Queue[K]) AddAt(key K, when time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.schedule(q.addAt, time.Until(when), []K{key})
}

// PutBack makes a key that was taken due again, ahead of all others.
func (q *Queue[K]) PutBack(key K) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.add(key)
	q.order.MoveToFront(q.due[key])
}

func (q *Queue[K]) schedule(ts timers[K], wait time.Duration, keys []K) {
	for _, key := range keys {
		ts.cancel(key)
	}
	t := &timer{keys: len(keys)}
	for _, key := range keys {
		ts[key] = t
	}
	t.Timer = time.AfterFunc(wait, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		for _, key := range keys {
			if ts[key] == t {
				delete(ts, key)
				q.add(key)
			}
		}
	})
}

// Retry counts a failure for each key, and makes them due after the back-off, instead of any earlier retry.
// Keys that failed together fall due together, after the wait of the one that has failed most.
func (q *Queue[K]) Retry(keys ...K) {
	q.mu.Lock()
	defer q.mu.Unlock()
	most := 0
	for _, key := range keys {
		q.failures[key]++
		most = max(most, q.failures[key])
	}
	if most > 0 {
		q.schedule(q.retryAt, q.backoff(most), slices.Clone(keys))
	}
}

// RetryNow cuts short the back-off of those keys that are in one. Their failures still count.
func (q *Queue[K]) RetryNow(keys ...K) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, key := range keys {
		if _, ok := q.retryAt[key]; ok {
			q.retryAt.cancel(key)
			q.add(key)
		}
	}
}

// Reset records a success: it forgets the keys' failures, and calls off their retries unless they are due.
func (q *Queue[K]) Reset(keys ...K) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, key := range keys {
		delete(q.failures, key)
		q.retryAt.cancel(key)
	}
}

// Remove forgets all about a key.
func (q *Queue[K]) Remove(key K) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if element := q.due[key]; element != nil {
		q.order.Remove(element)
	}
	delete(q.due, key)
	q.addAt.cancel(key)
	q.retryAt.cancel(key)
	delete(q.failures, key)
}

// Peek returns the key that Pop would take.
func (q *Queue[K]) Peek() (key K, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.order.Len() == 0 {
		return key, false
	}
	return q.order.Front().Value.(K), true
}

// Pop takes the key that has been due longest. The bell does not ring again for those that are left.
func (q *Queue[K]) Pop() (key K, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.order.Len() == 0 {
		return key, false
	}
	return q.pop(), true
}

func (q *Queue[K]) pop() K {
	key := q.order.Remove(q.order.Front()).(K)
	delete(q.due, key)
	return key
}

// Take takes all keys that are due, in order.
func (q *Queue[K]) Take() []K {
	q.mu.Lock()
	defer q.mu.Unlock()
	var keys []K
	for q.order.Len() > 0 {
		keys = append(keys, q.pop())
	}
	return keys
}

// Len counts the keys that are due.
func (q *Queue[K]) Len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.order.Len()
}

// IsDue reports whether a key waits to be taken.
func (q *Queue[K]) IsDue(key K) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.due[key] != nil
}

// BackingOff reports whether a key's retry has yet to fall due.
func (q *Queue[K]) BackingOff(key K) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	_, ok := q.retryAt[key]
	return ok
}

// Failures counts a key's failures since its last Reset.
func (q *Queue[K]) Failures(key K) int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.failures[key]
}

// Failing lists the keys that have failures, in no order.
func (q *Queue[K]) Failing() []K {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.Collect(maps.Keys(q.failures))
}
