package ovnmgr

import (
	"container/list"
	"time"

	"github.com/l2agent/l2agent/agent/internal/extrun"
)

// line is a queue in which a key stands at most once, with those that have failed and will come back.
// It is guarded by its worker's mu.
type line[K comparable] struct {
	order   list.List
	waiting map[K]*list.Element
	failing map[K]*failure
}

type failure struct {
	err   error
	count int
	retry *time.Timer
}

func newLine[K comparable]() *line[K] {
	return &line[K]{waiting: map[K]*list.Element{}, failing: map[K]*failure{}}
}

func (l *line[K]) add(key K) {
	if l.waiting[key] == nil {
		l.waiting[key] = l.order.PushBack(key)
	}
}

func (l *line[K]) pop() (key K, ok bool) {
	if first := l.order.Front(); first != nil {
		key, ok = l.order.Remove(first).(K)
		delete(l.waiting, key)
	}
	return key, ok
}

func (l *line[K]) forget(key K) {
	if element := l.waiting[key]; element != nil {
		l.order.Remove(element)
		delete(l.waiting, key)
	}
	l.mended(key)
}

func (l *line[K]) mended(key K) {
	if f := l.failing[key]; f != nil {
		f.retry.Stop()
		delete(l.failing, key)
	}
}

// failed has the key added again after a while, and returns the number of its failures in a row.
func (l *line[K]) failed(w *worker, key K, err error) int {
	f := &failure{err: err, count: 1}
	if old := l.failing[key]; old != nil {
		old.retry.Stop()
		f.count += old.count
	}
	l.failing[key] = f
	f.retry = time.AfterFunc(extrun.Retries.After(f.count), func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if l.failing[key] == f {
			l.add(key)
			w.bell.Ring()
		}
	})
	return f.count
}

func (l *line[K]) problems() (problems []string) {
	for _, f := range l.failing {
		problems = append(problems, f.err.Error())
	}
	return problems
}
