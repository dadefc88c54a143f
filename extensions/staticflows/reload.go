package staticflows

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/extensions/watchfile"
)

const (
	// maxFaults bounds the faults listed in one report.
	maxFaults = 20
	// maxRefusals bounds the entries that the switch may refuse before the whole file is given up, as
	// each costs a round trip with all the others.
	maxRefusals = 20
	// batchSize bounds the typed flows in memory at a time.
	batchSize = 1024
)

// reload puts the file into force. A mistyped entry may be the new form of a flow that protects someone,
// so while the file has a fault its good entries are added, nothing is taken away, and no new port opens.
func (s *staticFlows) reload(ctx context.Context) error {
	if s.unchanged() {
		return nil
	}
	data, err := watchfile.Read(s.path, maxFileSize)
	if errors.Is(err, watchfile.ErrBusy) {
		return nil
	}
	digest := sha256.Sum256(data)
	var entries []entry
	var faults []fault
	if err == nil {
		entries, faults, err = parseFile(data)
	}
	if err != nil {
		s.digest = [sha256.Size]byte{}
		s.fault = fmt.Errorf("%s: %w", s.path, err)
		s.api.SetProblem(fmt.Errorf("%w; the flows stay as they are", s.fault))
		return nil
	}
	entries, idle, wrong := placeAll(entries, s.api.Host())
	faults = append(faults, wrong...)

	oldGlobal, oldPerPort := s.global, s.perPort
	previous := slices.Concat(oldGlobal, oldPerPort)
	for i := range previous {
		previous[i].line = -1 - i // They are at no line of this file, but must be told apart.
	}
	s.api.SetBypassesFilters(anyBypasses(entries, previous))
	defer func() { s.api.SetBypassesFilters(anyBypasses(s.global, s.perPort)) }()
	for refusals := 0; ; refusals++ {
		wrong, err := s.install(ctx, entries, previous, len(faults) > 0)
		if err == nil {
			faults = append(faults, wrong...)
			break
		}
		line := s.lineOfError(err)
		if line == 0 || refusals == maxRefusals {
			s.global = oldGlobal
			s.perPort = oldPerPort
			s.lines = nil
			s.digest = [sha256.Size]byte{}
			s.fault = fmt.Errorf("%s:%d: %w; the file is not in force", s.path, max(line, 0), err)
			return s.fault
		}
		blamed := func(e entry) bool { return e.line == line }
		entries = slices.DeleteFunc(entries, blamed)
		previous = slices.DeleteFunc(previous, blamed)
		if line > 0 {
			faults = append(faults, fault{line, err})
		}
	}

	if !s.loaded || s.fault != nil {
		s.api.Resync() // Ports may be waiting for this file.
	}
	s.fault = s.describe(faults)
	s.digest = digest
	s.loaded = true
	s.clean = s.clean || len(faults) == 0
	s.api.SetProblem(s.describe(append(faults, idle...)))
	s.api.Log().WithField("entries", len(s.global)+len(s.perPort)).Info("static flows loaded")
	return nil
}

// unchanged reports whether the file has the text last read. It keeps none of it, as a second copy of a
// long file would set the agent's peak memory.
func (s *staticFlows) unchanged() bool {
	if s.digest == [sha256.Size]byte{} {
		return false
	}
	file, err := os.OpenFile(s.path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	hash := sha256.New()
	_, err = io.Copy(hash, io.LimitReader(file, maxFileSize+1))
	return err == nil && bytes.Equal(hash.Sum(nil), s.digest[:])
}

// placeAll gives each entry the real name of its bridge. Those for a tunnel bridge that this host does not
// have are idle: they are reported, but are no sign of a slip.
func placeAll(entries []entry, host extensions.Host) (placed []entry, idle, faults []fault) {
	intName, tunName := host.IntegrationBridge, host.TunnelBridge
	placed = entries[:0]
	for _, e := range entries {
		switch {
		case e.bridge == intName || e.bridge != tunName && strings.EqualFold(e.bridge, "br-int"):
			e.bridge = intName
		case e.bridge != tunName && !strings.EqualFold(e.bridge, "br-tun"):
			faults = append(faults, fault{e.line, fmt.Errorf("bridge %.64q is not open to extensions; write br-int or br-tun", e.bridge)})
			continue
		case tunName == "":
			idle = append(idle, fault{e.line, extensions.ErrNoTunnelBridge})
			continue
		default:
			e.bridge = tunName
		}
		placed = append(placed, e)
	}
	return placed, idle, faults
}

// install puts the good entries into force, and returns the faults of the others. If there are any, or
// faulty is set, the previous entries stay in force too where no new one takes their place.
func (s *staticFlows) install(ctx context.Context, entries, previous []entry, faulty bool) ([]fault, error) {
	s.global = make([]entry, 0, len(entries))
	s.perPort = nil
	s.lines = nil
	w := writer{s: s, host: s.api.Host(), taken: make(identities, len(entries)), pending: map[string]flow.List{}}
	for _, br := range s.bridges {
		if err := br.SetFlows(ctx, bridge.Scope{}); err != nil {
			return nil, err
		}
	}
	var faults []fault
	for i := range entries {
		if err := w.take(ctx, &entries[i]); err != nil {
			faults = append(faults, fault{entries[i].line, err})
		}
	}
	if faulty || len(faults) > 0 {
		for i := range previous {
			_ = w.take(ctx, &previous[i]) // It fails only where a new entry has its place.
		}
	}
	w.drain(ctx)
	for _, p := range s.ports {
		if w.err == nil {
			w.err = s.setPort(ctx, p)
		}
	}
	if w.err != nil {
		return nil, w.err
	}
	return faults, s.flush(ctx)
}

// writer checks entries and adds the global ones to their bridges. It keeps the first error of a bridge.
type writer struct {
	s       *staticFlows
	host    extensions.Host
	taken   identities
	pending map[string]flow.List
	err     error
}

// identities holds the entries that have been admitted.
type identities map[identity]*entry

// admit checks e, alone and against the others. isNew is false if it only repeats one of them.
func (taken identities) admit(e *entry, host extensions.Host) (f flow.Flow, isNew bool, err error) {
	f, err = e.check()
	if err != nil {
		return f, false, err
	}
	id := identify(e.bridge, f)
	first := taken[id]
	if first != nil {
		if other, _ := first.check(); completed(other).String() == completed(f).String() {
			return f, false, nil
		}
		return f, false, fmt.Errorf("line %d has the same table, priority and match; remove one, or give it another priority", first.line)
	}
	if err := e.checkAccess(host, f); err != nil {
		return f, false, err
	}
	taken[id] = e
	return f, true, nil
}

// take returns what is wrong with e, if anything.
func (w *writer) take(ctx context.Context, e *entry) error {
	f, isNew, err := w.taken.admit(e, w.host)
	if !isNew {
		return err
	}
	if e.eachPort {
		w.s.perPort = append(w.s.perPort, *e)
		return nil
	}
	w.s.global = append(w.s.global, *e)
	w.pending[e.bridge] = append(w.pending[e.bridge], f)
	if len(w.pending[e.bridge]) == batchSize {
		w.drain(ctx)
	}
	return nil
}

func (w *writer) drain(ctx context.Context) {
	for _, br := range w.s.bridges {
		if w.err == nil {
			w.err = br.AddFlow(ctx, w.pending[br.Name()])
		}
		w.pending[br.Name()] = w.pending[br.Name()][:0]
	}
}

func (s *staticFlows) describe(faults []fault) error {
	slices.SortStableFunc(faults, func(a, b fault) int { return a.line - b.line })
	var errs []error
	for _, f := range faults[:min(len(faults), maxFaults)] {
		errs = append(errs, fmt.Errorf("%s:%d: %w", s.path, max(f.line, 0), f.err))
	}
	if len(faults) > maxFaults {
		errs = append(errs, fmt.Errorf("and %d more", len(faults)-maxFaults))
	}
	return errors.Join(errs...)
}
