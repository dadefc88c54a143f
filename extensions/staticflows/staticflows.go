// Package staticflows is the static_flows extension: flows from a file, which may be edited while the
// agent runs. README.md has the format.
package staticflows

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"sync"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/extensions/watchfile"
)

// New is the extension's definition.
func New() extensions.Extension {
	return &staticFlows{ports: map[string]extensions.Port{}, handled: map[string]bool{}}
}

var (
	_ extensions.APIConsumer     = (*staticFlows)(nil)
	_ extensions.Configurable    = (*staticFlows)(nil)
	_ extensions.Runner          = (*staticFlows)(nil)
	_ extensions.SyncReporter    = (*staticFlows)(nil)
	_ extensions.ConflictHandler = (*staticFlows)(nil)
)

type staticFlows struct {
	path string
	api  *extensions.API
	// bridges has the outer bridge first.
	bridges []*bridge.Bridge

	// The rest is used only in callbacks.
	ports map[string]extensions.Port
	// handled holds the ports that have had the flows of a file with no fault.
	handled map[string]bool
	// global and perPort are the entries in force.
	global, perPort []entry
	// lines finds the entry behind an installed flow. It is built when first needed.
	lines map[identity]int
	// digest is that of the text last read.
	digest [sha256.Size]byte
	// loaded is true once a file has been read, and clean once one had nothing wrong with it.
	loaded, clean bool
	// fault is why the file is not wholly in force, or nil.
	fault error
}

func (*staticFlows) Name() string { return "static_flows" }

func (s *staticFlows) Options() []extensions.Option {
	return []extensions.Option{{Name: "path", Help: "The YAML file of flows.", Required: true, Set: extensions.String(&s.path)}}
}

func (s *staticFlows) ConsumeAPI(api *extensions.API) {
	s.api = api
	if tun, err := api.RequestTunBr(); err == nil {
		s.bridges = append(s.bridges, tun)
	}
	s.bridges = append(s.bridges, api.RequestIntBr())
}

func (s *staticFlows) Initialize(ctx context.Context) error { return s.reload(ctx) }

// Run fails with a reload that does, as while the switch is away, so that the agent has it tried again.
func (s *staticFlows) Run(ctx context.Context) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	err := watchfile.Watch(ctx, s.path, func() {
		if err := s.api.Do(ctx, s.reload); err != nil && ctx.Err() == nil {
			s.api.SetProblem(err)
			stop(err)
		}
	})
	return cmp.Or(err, context.Cause(ctx))
}

// Synced keeps the last run's flows for as long as the file may be missing some by mistake.
func (s *staticFlows) Synced() bool { return s.clean }

// HandlePort fails for a new port while the file has a fault, as the bad entry may be the one that filters it.
func (s *staticFlows) HandlePort(ctx context.Context, p extensions.Port) error {
	if !s.loaded {
		return cmp.Or(s.fault, fmt.Errorf("%s has not been read yet", s.path))
	}
	s.ports[p.ID] = p
	s.lines = nil
	if err := s.installPort(ctx, p); err != nil {
		return err
	}
	if s.fault != nil && !s.handled[p.ID] {
		return s.fault
	}
	s.handled[p.ID] = true
	return nil
}

// installPort sends the port's flows at once, so that they count even if the callback then fails.
func (s *staticFlows) installPort(ctx context.Context, p extensions.Port) error {
	for {
		err := s.setPort(ctx, p)
		if err == nil {
			err = s.flush(ctx)
		}
		// One entry that the switch refuses must not cost the port the others.
		line := s.lineOfError(err)
		if line == 0 {
			return err
		}
		s.perPort = slices.DeleteFunc(s.perPort, func(e entry) bool { return e.line == line })
		s.lines = nil
		s.digest = [sha256.Size]byte{}
		s.fault = errors.Join(s.fault, s.describe([]fault{{line, err}}))
		s.api.SetProblem(s.fault)
	}
}

func (s *staticFlows) DeletePort(_ context.Context, p extensions.Port) error {
	delete(s.ports, p.ID)
	delete(s.handled, p.ID)
	s.lines = nil
	return nil
}

func (s *staticFlows) HandleConflict(_ context.Context, c bridge.Conflict) {
	place := fmt.Sprintf("%s:%d", s.path, max(s.lineOf(c.Bridge, c.Flow), 0))
	s.api.Log().WithFields(logrus.Fields{"at": place, "winner": c.Winner}).WithError(&c).Warn("a static flow conflicts with another flow")
}

func (s *staticFlows) setPort(ctx context.Context, p extensions.Port) error {
	flows, err := s.portFlows(p)
	if err != nil {
		return err
	}
	list := make(flow.List, 0, len(flows))
	for _, br := range s.bridges {
		list = list[:0]
		for i, e := range s.perPort {
			if e.bridge == br.Name() {
				list = append(list, flows[i])
			}
		}
		// A reload can come between a port's going and its DeletePort.
		err := br.SetFlows(ctx, p.Scope(), list)
		if err != nil && !errors.Is(err, bridge.ErrPortGone) {
			return err
		}
	}
	return nil
}

// portFlows returns a flow for each entry of perPort. Many entries are shared among the processors.
func (s *staticFlows) portFlows(p extensions.Port) ([]flow.Flow, error) {
	const leastShare = 256
	fill := filler(p)
	flows := make([]flow.Flow, len(s.perPort))
	errs := make([]error, max(1, min(len(flows)/leastShare, runtime.GOMAXPROCS(0))))
	share := func(n int) {
		for i := n * len(flows) / len(errs); i < (n+1)*len(flows)/len(errs); i++ {
			var err error
			flows[i], err = s.perPort[i].flow(fill)
			if err != nil {
				errs[n] = fmt.Errorf("%s:%d: %w", s.path, s.perPort[i].line, err)
				return
			}
		}
	}
	var others sync.WaitGroup
	for n := 1; n < len(errs); n++ {
		others.Go(func() { share(n) })
	}
	share(0)
	others.Wait()
	return flows, cmp.Or(errs...)
}

func (s *staticFlows) flush(ctx context.Context) error {
	for _, br := range s.bridges {
		if err := br.Flush(ctx); err != nil {
			return err
		}
	}
	return nil
}

// lineOfError returns the line of the entry that err blames, or 0.
func (s *staticFlows) lineOfError(err error) int {
	var refused *bridge.FlowError
	if !errors.As(err, &refused) {
		return 0
	}
	return s.lineOf(refused.Bridge, refused.Flow)
}

func (s *staticFlows) lineOf(bridgeName string, f flow.Flow) int {
	if s.lines == nil {
		s.lines = map[identity]int{}
		s.index(s.global, samplePort)
		for p := range maps.Values(s.ports) {
			s.index(s.perPort, p)
		}
	}
	return s.lines[identify(bridgeName, f)]
}

func (s *staticFlows) index(entries []entry, p extensions.Port) {
	fill := filler(p)
	for _, e := range entries {
		if f, err := e.flow(fill); err == nil {
			s.lines[identify(e.bridge, f)] = e.line
		}
	}
}
