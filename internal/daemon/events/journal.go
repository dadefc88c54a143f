// Package events keeps the agent's history in two files of bounded size, a line of JSON for each event.
package events

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/time/rate"

	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/daemon/control"
)

const (
	version = 1
	// A full newerFile takes the place of olderFile.
	newerFile, olderFile = "newer.jsonl", "older.jsonl"
	maxFileSize          = 4 << 20

	// MaxChanges bounds those of one event, and maxText each of its texts.
	MaxChanges = 20
	maxText    = 1000

	// Each kind has this rate, so that a storm of one does not wipe out the history.
	eventsPerSecond, burst = 2, 4096
	// maxUnwritten bounds the events that wait for the disk. The last keptWritten stay in memory for those who follow.
	maxUnwritten, keptWritten = burst, 64
	retryPause                = 10 * time.Second
)

// Dir returns the history's folder.
func Dir(statePath string) string { return filepath.Join(statePath, "events") }

// Journal takes events without ever waiting for the disk. It is safe for concurrent use.
type Journal struct {
	dir  string
	log  *logrus.Entry
	bell wake.Bell

	mu     sync.Mutex
	limits map[string]*limit
	// recent holds the latest events, which are all that came after the Sequence recentAfter.
	recent      []control.Event
	recentAfter int64
	// last is the latest Sequence, and written the latest on the disk.
	last, written int64
}

type limit struct {
	*rate.Limiter
	skipped int
}

// NewJournal returns one that writes nothing until Run.
func NewJournal(dir string, log *logrus.Entry) *Journal {
	now := time.Now().UnixMicro()
	return &Journal{dir: dir, log: log, bell: wake.NewBell(), limits: map[string]*limit{}, last: now, recentAfter: now}
}

// Add fills in an event's version, sequence and time, and keeps it.
func (j *Journal) Add(e control.Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.limits[e.Kind] == nil {
		j.limits[e.Kind] = &limit{Limiter: rate.NewLimiter(eventsPerSecond, burst)}
	}
	l := j.limits[e.Kind]
	if !l.Allow() {
		l.skipped++
		return
	}
	e.Skipped = l.skipped
	l.skipped = 0

	e.Version = version
	e.Time = time.Now()
	// The clock makes it grow across restarts.
	j.last = max(j.last+1, e.Time.UnixMicro())
	e.Sequence = j.last
	j.recent = append(j.recent, bounded(e))
	j.forget(len(j.recent) - maxUnwritten)
	j.bell.Ring()
}

func bounded(e control.Event) control.Event {
	clip := func(text string) string {
		if len(text) > maxText {
			return fmt.Sprintf("%.*s...", maxText, text)
		}
		return text
	}
	e.What = clip(e.What)
	kept := min(len(e.Changes), MaxChanges)
	e.MoreChanges += len(e.Changes) - kept
	e.Changes = slices.Clone(e.Changes[:kept])
	for i, c := range e.Changes {
		e.Changes[i] = control.Change{Item: clip(c.Item), Was: clip(c.Was), Now: clip(c.Now)}
	}
	return e
}

// forget drops the oldest events from memory. It is called with mu held.
func (j *Journal) forget(count int) {
	if count > 0 {
		j.recentAfter = j.recent[count-1].Sequence
		j.recent = j.recent[count:]
	}
}

// Run writes events until ctx ends. A last Flush is the caller's.
func (j *Journal) Run(ctx context.Context) {
	for failing := false; ; {
		select {
		case <-j.bell:
		case <-ctx.Done():
			return
		}
		err := j.Flush()
		if err != nil && !failing {
			j.log.WithError(err).Warn("the history of events cannot be written; the latest are kept in memory")
		}
		failing = err != nil
		if !failing {
			continue
		}
		select {
		case <-time.After(retryPause):
			j.bell.Ring()
		case <-ctx.Done():
		}
	}
}

// Flush writes the events that wait. It may not run beside Run.
func (j *Journal) Flush() error {
	j.mu.Lock()
	waiting := after(j.recent, j.written)
	j.mu.Unlock()
	if len(waiting) == 0 {
		return nil
	}
	// The empty line ends whatever a crash or a full disk has cut short.
	lines := bytes.NewBufferString("\n")
	encoder := json.NewEncoder(lines)
	encoder.SetEscapeHTML(false)
	count := 0
	for ; count < len(waiting) && lines.Len() < maxFileSize/8; count++ {
		_ = encoder.Encode(waiting[count]) // An Event always encodes.
	}
	if err := j.append(lines.Bytes()); err != nil {
		return err
	}
	j.mu.Lock()
	j.written = waiting[count-1].Sequence
	j.forget(len(j.recent) - len(after(j.recent, j.written)) - keptWritten)
	j.recent = slices.Clone(j.recent)
	j.mu.Unlock()
	if count < len(waiting) {
		return j.Flush()
	}
	return nil
}

func (j *Journal) append(lines []byte) error {
	if err := os.MkdirAll(j.dir, 0o700); err != nil {
		return err
	}
	path := filepath.Join(j.dir, newerFile)
	if info, err := os.Stat(path); err == nil && info.Size()+int64(len(lines)) > maxFileSize {
		if err := os.Rename(path, filepath.Join(j.dir, olderFile)); err != nil {
			return err
		}
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(lines)
	return errors.Join(err, file.Close())
}

// After returns, oldest first, the events with a greater Sequence. Those in memory come even with an error.
func (j *Journal) After(sequence int64) ([]control.Event, error) {
	j.mu.Lock()
	recent, recentAfter := j.recent, j.recentAfter
	j.mu.Unlock()
	if sequence >= recentAfter {
		return slices.Clone(after(recent, sequence)), nil
	}
	stored, err := Read(j.dir)
	// A clock that was set back between two runs leaves greater numbers among the older events.
	isRecent := func(e control.Event) bool {
		rest := after(recent, e.Sequence-1)
		return len(rest) > 0 && rest[0].Sequence == e.Sequence
	}
	stored = slices.DeleteFunc(stored, func(e control.Event) bool { return e.Sequence <= sequence || isRecent(e) })
	return append(stored, recent...), err
}

// after is for events in the order of their Sequence.
func after(events []control.Event, sequence int64) []control.Event {
	first, _ := slices.BinarySearchFunc(events, sequence+1, func(e control.Event, sequence int64) int { return int(e.Sequence - sequence) })
	return events[first:]
}
