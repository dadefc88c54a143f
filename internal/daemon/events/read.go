package events

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/daemon/control"
)

// minIDStart is as for the ports that are plugged in.
const minIDStart = 4

// Read returns the events on the disk, oldest first. It passes over lines that were cut short, or that a later release wrote.
func Read(dir string) (all []control.Event, err error) {
	seen := set.Of[int64]()
	for _, name := range []string{olderFile, newerFile} {
		text, readErr := os.ReadFile(filepath.Join(dir, name))
		if !errors.Is(readErr, fs.ErrNotExist) {
			err = errors.Join(err, readErr)
		}
		for line := range bytes.Lines(text) {
			var e control.Event
			// A write that failed halfway is made again.
			if json.Unmarshal(line, &e) == nil && e.Version == version && !seen.Has(e.Sequence) {
				seen.Add(e.Sequence)
				all = append(all, e)
			}
		}
	}
	return all, err
}

// Port is what picks a port's events.
type Port struct {
	ID string
	// Related holds its network and groups.
	Related []string
}

// FindPort looks in a history for a port that may have gone. A whole id outranks all else.
func FindPort(history []control.Event, name string) (Port, error) {
	found := set.Of[string]()
	for _, e := range history {
		if e.Kind != control.EventPort {
			continue
		}
		if e.ID == name {
			return Port{ID: name}, nil
		}
		isAlias := slices.ContainsFunc(e.Aliases, func(alias string) bool { return strings.EqualFold(alias, name) })
		if isAlias || len(name) >= minIDStart && strings.HasPrefix(e.ID, name) {
			found.Add(e.ID)
		}
	}
	switch ids := set.Sorted(found); len(ids) {
	case 0:
		return Port{}, fmt.Errorf("no port %q is plugged in, or in the history; give a port's id, name, address, instance or interface", name)
	case 1:
		return Port{ID: ids[0]}, nil
	default:
		return Port{}, fmt.Errorf("port %q could be %s; name one", name, strings.Join(ids[:min(len(ids), 10)], ", or "))
	}
}

// Select returns the events of a history that a query asks for. port is the query's, if it has one.
func Select(history []control.Event, q control.EventQuery, port Port) []control.Event {
	related := set.Of(port.Related...)
	for _, e := range history {
		if e.Kind == control.EventPort && e.ID == port.ID {
			related.Add(e.Related...)
		}
	}
	bearsOnPort := func(e control.Event) bool {
		switch e.Kind {
		case control.EventPort, control.EventPolicy, control.EventFlows:
			return e.ID == port.ID
		case control.EventGroup, control.EventNetwork:
			return related.Has(e.ID)
		case control.EventMembers:
			return slices.ContainsFunc(e.Related, related.Has)
		}
		return true
	}
	selected := []control.Event{}
	for _, e := range history {
		if e.Sequence > q.After && !e.Time.Before(q.Since) && (port.ID == "" || bearsOnPort(e)) {
			selected = append(selected, e)
		}
	}
	return selected
}
