package saved

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/base/backoff"
	"github.com/l2agent/l2agent/internal/base/wake"
)

const (
	// diskWait is for how long the disk may hold up a revocation.
	diskWait = time.Second
	// confirmInterval is how often the files' date is renewed while nothing changes.
	confirmInterval = time.Minute
	// maxQueued bounds the edits that wait for the disk. Beyond it, the whole state is written.
	maxQueued = 1 << 16
)

var (
	writeRetries = backoff.Policy{First: 250 * time.Millisecond, Max: 30 * time.Second}
	errSlowDisk  = errors.New("the disk does not answer")
)

// store is what a journal needs of files. Only one goroutine writes.
type store interface {
	read() (head, lists, error)
	setAside() (path string, err error)
	// due reports whether the next write has to be of the whole state.
	due() bool
	write(h header, edits []edit, whole bool) error
	remove() error
}

// journal writes edits to the disk in the background, and in order.
type journal struct {
	files store
	// isCurrent reports whether the state may be dated now.
	isCurrent func() bool
	log       *logrus.Entry
	bell      wake.Bell
	// written is sent after each attempt to write.
	written wake.Broadcast

	mu     sync.Mutex
	header header
	// lists is the whole state, and queue what the files lack of it, unless whole is set.
	lists map[listKey]edit
	queue []edit
	whole bool
	dirty bool
	// revocations counts the updates that had any. safe is how many of them the files cannot undo.
	revocations, safe uint64
	// disowned is true while the files may undo one that the agent has read.
	disowned bool
	// removed is true while there are no files, as they could not be written.
	removed bool
	err     error
}

func newJournal(files store, isCurrent func() bool, log *logrus.Entry) *journal {
	return &journal{files: files, isCurrent: isCurrent, log: log, bell: wake.NewBell(), lists: map[listKey]edit{}, whole: true}
}

// open takes the state that the files have.
func (j *journal) open(self owner, confirmed time.Time, edits []edit) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.header = header{owner: self, Confirmed: confirmed}
	for _, e := range edits {
		j.lists[e.key()] = e
	}
}

// save returns once the agent may read the edits' result. It waits for the disk only if they revoke something.
func (j *journal) save(edits []edit) {
	if len(edits) == 0 {
		return
	}
	j.mu.Lock()
	for _, e := range edits {
		delete(j.lists, e.key())
		if whole := e.whole(); whole != nil {
			j.lists[e.key()] = whole
		}
	}
	j.queue = append(j.queue, edits...)
	j.whole = j.whole || len(j.queue) > maxQueued
	if j.whole {
		j.queue = nil
	}
	if slices.ContainsFunc(edits, edit.revokes) {
		j.revocations++
	}
	j.dirty = true
	j.mu.Unlock()
	j.bell.Ring()
	j.awaitRevocations()
}

func (j *journal) awaitRevocations() {
	deadline := time.NewTimer(diskWait)
	defer deadline.Stop()
	for late := false; ; {
		written := j.written.Next()
		j.mu.Lock()
		pending := j.safe < j.revocations && !j.disowned && !j.removed
		if pending && late {
			j.disowned = true
			j.setError(errSlowDisk)
		}
		j.mu.Unlock()
		if !pending || late {
			return
		}
		select {
		case <-written:
		case <-deadline.C:
			late = true
		}
	}
}

// confirm has the files dated anew.
func (j *journal) confirm() {
	j.mu.Lock()
	j.dirty = true
	j.mu.Unlock()
	j.bell.Ring()
}

// start runs the writer, which calls onMark when it has changed the mark. stop has it write once more, and does not wait long for a disk that hangs.
func (j *journal) start(onMark func()) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		j.run(ctx, onMark)
	}()
	return func() {
		cancel()
		select {
		case <-done:
		case <-time.After(diskWait):
		}
	}
}

func (j *journal) run(ctx context.Context, onMark func()) {
	tick := time.NewTicker(confirmInterval)
	defer tick.Stop()
	for failures, last := 0, false; !last; {
		renew := false
		select {
		case <-j.bell:
		case <-tick.C:
			renew = true
		case <-ctx.Done():
			last = true
		}
		wasDisowned, err := j.write(renew)
		j.written.Send()
		if wasDisowned != (j.mark() == "") {
			onMark()
		}
		if err == nil {
			failures = 0
			continue
		}
		failures++
		writeRetries.Sleep(ctx, failures)
		j.bell.Ring()
	}
}

// write brings the files up to date or, failing that, removes them. With renew it does so for the date alone.
func (j *journal) write(renew bool) (wasDisowned bool, err error) {
	current := j.isCurrent()
	j.mu.Lock()
	if !j.dirty && (!renew || !current) {
		defer j.mu.Unlock()
		return j.disowned, nil
	}
	if current {
		j.header.Confirmed = time.Now()
	}
	h, edits, whole, revocations := j.header, j.queue, j.whole || j.files.due(), j.revocations
	if whole {
		edits = slices.Collect(maps.Values(j.lists))
	}
	// Revocations from now on have to wait again, as this write may bring the files back.
	wasRemoved := j.removed
	j.queue, j.whole, j.dirty, j.removed = nil, false, false, false
	if wasRemoved {
		j.safe = revocations
	}
	j.mu.Unlock()

	err = j.files.write(h, edits, whole)
	var removeErr error
	if err != nil {
		removeErr = j.files.remove()
	}

	j.mu.Lock()
	defer j.mu.Unlock()
	wasDisowned = j.disowned
	if err != nil {
		j.queue, j.whole, j.dirty = nil, true, true
		j.removed = removeErr == nil
		j.disowned = removeErr != nil
		j.setError(err)
		return wasDisowned, err
	}
	j.safe = revocations
	j.disowned = j.disowned && j.safe < j.revocations
	if !j.disowned {
		j.setError(nil)
	}
	return wasDisowned, nil
}

func (j *journal) setError(err error) {
	switch {
	case err != nil && j.err == nil:
		j.log.WithError(err).Error("the state cannot be saved; after a restart, ports wait for the source")
	case err == nil && j.err != nil:
		j.log.Info("the state is saved again")
	}
	j.err = err
}

func (j *journal) problem() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.err
}

func (j *journal) mark() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.disowned {
		return ""
	}
	return j.header.Mark
}
