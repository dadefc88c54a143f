package events

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
)

func newJournal(dir string) *Journal { return NewJournal(dir, logrus.NewEntry(logrus.New())) }

func whats(t *testing.T, j *Journal, sequence int64) (all []string) {
	t.Helper()
	history, err := j.After(sequence)
	testlab.Check(t, err)
	for _, e := range history {
		all = append(all, strings.TrimSpace(e.What))
	}
	return all
}

func TestTheHistoryIsBoundedAndKeepsTheLatest(t *testing.T) {
	dir := t.TempDir()
	j := newJournal(dir)
	const count = 12_000
	for i := range count {
		j.Add(control.Event{Kind: fmt.Sprint(i / burst), What: fmt.Sprintf("%900d", i)})
		if i%1000 == 999 {
			testlab.Check(t, j.Flush())
		}
	}
	for _, name := range []string{olderFile, newerFile} {
		if info, err := os.Stat(filepath.Join(dir, name)); err != nil || info.Size() > maxFileSize {
			t.Errorf("%s: %v, %v", name, info, err)
		}
	}
	got := whats(t, newJournal(dir), 0)
	for i, what := range got {
		if want := fmt.Sprint(count - len(got) + i); what != want {
			t.Fatalf("event %d of %d is %s, not %s", i, len(got), what, want)
		}
	}
	if len(got) < count/4 || len(got) == count {
		t.Errorf("%d events are kept", len(got))
	}
}

func TestATornLineCostsOnlyItself(t *testing.T) {
	dir := t.TempDir()
	j := newJournal(dir)
	j.Add(control.Event{What: "whole"})
	j.Add(control.Event{What: "torn"})
	testlab.Check(t, j.Flush())
	path := filepath.Join(dir, newerFile)
	info, err := os.Stat(path)
	testlab.Check(t, err)
	testlab.Check(t, os.Truncate(path, info.Size()-5))

	j = newJournal(dir)
	j.Add(control.Event{What: "written"})
	testlab.Check(t, j.Flush())
	cursor := j.last
	j.Add(control.Event{What: "waiting"})
	if got := fmt.Sprint(whats(t, j, 0), whats(t, j, cursor)); got != "[whole written waiting] [waiting]" {
		t.Errorf("got %s", got)
	}
}

func TestEventsWaitForABadDisk(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "events")
	testlab.Check(t, os.WriteFile(dir, nil, 0o600))
	j := newJournal(dir)
	j.Add(control.Event{What: "early"})
	if history, _ := j.After(0); j.Flush() == nil || len(history) != 1 {
		t.Fatalf("with a file in the folder's place, the history is %v", history)
	}
	testlab.Check(t, os.Remove(dir))
	testlab.Check(t, j.Flush())
	if got := fmt.Sprint(whats(t, newJournal(dir), 0)); got != "[early]" {
		t.Errorf("got %s", got)
	}
}

func TestAStormOfOneKindIsCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := newJournal(t.TempDir())
		for range burst + 7 {
			j.Add(control.Event{Kind: control.EventForeign})
		}
		cursor := j.last
		j.Add(control.Event{Kind: control.EventPort})
		time.Sleep(time.Second)
		j.Add(control.Event{Kind: control.EventForeign})
		if got, _ := j.After(cursor); len(got) != 2 || got[0].Skipped != 0 || got[1].Skipped != 7 {
			t.Errorf("got %+v", got)
		}
	})
}
