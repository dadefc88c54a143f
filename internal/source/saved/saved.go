// Package saved keeps a Source's last good state on the disk, and serves it at a start at which that Source has no answer.
//
// It stands between the live Source and the agent, which reads only what has passed through it. A change that takes
// anything away is on the disk before the agent can read it, so that no crash brings a revoked rule back.
// Additions are written while the agent acts on them: to lose one opens nothing.
package saved

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc"
	"github.com/l2agent/l2agent/rpc/resource"
)

const (
	// maxPorts is the number of ports from which those that are unplugged are no longer kept.
	maxPorts = 8192
	// unconfirmedLife is for how long the state keeps what a live Source that is in health does not speak of.
	unconfirmedLife = time.Hour
)

// Live is a Source whose state can be saved.
type Live interface {
	source.Source
	source.Verifier
	source.Labeller
	source.Directory
	// Keep is Follow for ports that are not plugged in, and Follow undoes it.
	Keep(portIDs ...string)
	// Loaded tells an empty answer of Members or AddressGroup from none. A Change follows when it turns true.
	Loaded(groupID string) bool
}

// Options says where the state is kept, and for which host.
type Options struct {
	// Dir is the state's own folder.
	Dir    string
	MaxAge time.Duration
	// Host is the host's name, and Machine tells its hardware from a clone's.
	Host, Machine string
	// Settings describes those that decide what the live Source says.
	Settings    string
	TunnelTypes []resource.NetworkType
	Log         *logrus.Entry
}

// Source is a live Source with its saved state. Load comes after Subscribe, and before Run and Follow.
type Source struct {
	live    Live
	opts    Options
	kinds   []resource.Kind
	inbox   *source.Inbox
	journal *journal
	// usable is true if Load has found ports that may be wired.
	usable bool
	// server is nil unless the live Source is one.
	server *server

	// turn is held from reading the live Source until the agent can read the result, and guards what follows.
	turn   sync.Mutex
	notify func(source.Change)
	used   used
	// formerRemotes holds the saved tables of the networks whose live ones are not complete yet.
	formerRemotes map[string]source.Remotes

	// mu guards what the agent reads. To change that takes turn too.
	mu sync.RWMutex
	state
	// answers holds the live Source's, and unanswered the saved ports that have none.
	answers             map[string]source.Binding
	unanswered, plugged set.Set[string]
	ready               bool
	completeRemotes     set.Set[string]
	completePeers       set.Set[resource.NetworkType]
	// inUse is true from when the wait for the live Source was given up.
	inUse bool
	// savedAt is when the state that Load found was last known to be current, and unusable why it may not be used.
	savedAt  time.Time
	unusable error
}

var _ source.Verifier = (*Source)(nil)

// New touches no file yet.
func New(live Live, opts Options) *Source {
	s := &Source{
		live: live, opts: opts, inbox: source.NewInbox(), notify: func(source.Change) {},
		state: newState(), used: nothingUsed(), formerRemotes: map[string]source.Remotes{},
		answers: map[string]source.Binding{}, unanswered: set.Of[string](), plugged: set.Of[string](),
		completeRemotes: set.Of[string](), completePeers: set.Of[resource.NetworkType](),
	}
	s.journal = newJournal(&files{dir: opts.Dir}, s.isCurrent, opts.Log)
	if live, ok := live.(source.Server); ok {
		s.server = newServer(s, live)
	}
	return s
}

// ForAgent returns the Source as a source.Server, if the live one is that.
func (s *Source) ForAgent() source.Source {
	if s.server != nil {
		return s.server
	}
	return s
}

// Subscribe implements source.Source.
func (s *Source) Subscribe(kinds ...resource.Kind) {
	s.kinds = slices.Sorted(slices.Values(kinds))
	s.live.Subscribe(kinds...)
}

// Run implements source.Source.
func (s *Source) Run(ctx context.Context, notify func(source.Change)) error {
	s.turn.Lock()
	s.notify = notify
	s.turn.Unlock()

	stopWriting := s.journal.start(func() { notify(source.Change{}) })
	defer stopWriting()
	ctx, stop := context.WithCancel(ctx)
	var workers sync.WaitGroup
	defer workers.Wait()
	defer stop()
	workers.Go(func() { s.relay(ctx) })
	if s.usable {
		workers.Go(func() { s.standIn(ctx) })
	}
	return s.live.Run(ctx, s.inbox.Notify)
}

// relay passes the live Source's changes on.
func (s *Source) relay(ctx context.Context) {
	tidy := time.NewTicker(unconfirmedLife)
	defer tidy.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.inbox.Bell:
			s.update(s.takeNews)
		case <-tidy.C:
			s.update(s.dropUnconfirmed)
		}
	}
}

// Bus implements source.Source.
func (s *Source) Bus() rpc.Bus { return s.live.Bus() }

// Report implements source.Source.
func (s *Source) Report(status source.PortStatus) { s.live.Report(status) }

// SetHost implements source.Source.
func (s *Source) SetHost(host source.HostStatus) { s.live.SetHost(host) }

// Verify implements source.Verifier.
func (s *Source) Verify(ctx context.Context) ([]source.Difference, []string, error) {
	return s.live.Verify(ctx)
}

// Resync implements source.Verifier.
func (s *Source) Resync(ctx context.Context) ([]source.Difference, error) {
	changed, err := s.live.Resync(ctx)
	s.update(s.takeEverything)
	return changed, err
}

// Follow implements source.Source. What the live Source knows of the ports can be read at once.
func (s *Source) Follow(portIDs ...string) {
	s.update(func(u *update) {
		s.mu.Lock()
		s.plugged.Add(portIDs...)
		s.mu.Unlock()
		s.live.Follow(portIDs...)
		s.takePorts(u, portIDs)
	})
}

// Forget implements source.Source. A port that is bound here stays in the state: guests are unplugged when their host
// shuts down.
func (s *Source) Forget(portIDs ...string) {
	s.update(func(u *update) {
		for _, id := range portIDs {
			s.mu.Lock()
			delete(s.plugged, id)
			s.mu.Unlock()
			if s.ports.has(id) && len(s.ports.next) <= maxPorts {
				s.live.Keep(id)
			} else {
				s.dropPort(u, id)
			}
		}
	})
}

// Health implements source.Source.
func (s *Source) Health() source.Health {
	h := s.live.Health()
	s.mu.RLock()
	defer s.mu.RUnlock()
	h.Ready = s.ready
	var problems []string
	if ports := s.unansweredPlugged(); s.inUse && (ports > 0 || !s.ready) {
		h.SavedAt = s.savedAt
		problems = append(problems, fmt.Sprintf("%d port(s) run on saved state that is %s old", ports, s.age()))
	}
	if h.Problem != "" {
		problems = append(problems, h.Problem)
	}
	if s.unusable != nil && !s.ready {
		problems = append(problems, "the saved state is not used: "+s.unusable.Error())
	}
	h.Problem = strings.Join(problems, "; ")
	h.NotSaving = s.journal.problem()
	return h
}

func (s *Source) age() time.Duration { return max(time.Since(s.savedAt), 0).Round(time.Second) }

func (s *Source) unansweredPlugged() (count int) {
	for id := range s.unanswered {
		if s.plugged.Has(id) {
			count++
		}
	}
	return count
}

// isCurrent reports whether the state is the live Source's, and a change to that would be heard of.
func (s *Source) isCurrent() bool {
	h := s.live.Health()
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.ready && s.unansweredPlugged() == 0 && !h.Disconnected && !h.Behind
}

// Port implements source.Source.
func (s *Source) Port(id string) source.Binding {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.inUse && s.unanswered.Has(id) {
		return s.ports.shown[id][0].binding()
	}
	return s.answers[id]
}

// SecurityGroup implements source.Source.
func (s *Source) SecurityGroup(id string) (source.SecurityGroup, bool) {
	s.mu.RLock()
	group, rules := s.groups.shown[id], s.rules.shown[id]
	s.mu.RUnlock()
	if len(group) == 0 {
		return s.live.SecurityGroup(id) // It is no port's here, but a rule may name it.
	}
	return source.SecurityGroup{ID: id, Name: group[0].Name, Stateful: group[0].Stateful, Rules: rules, Unreadable: group[0].Unreadable}, true
}

// Members implements source.Source.
func (s *Source) Members(groupID string) []resource.AddressPair {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.members.shown[groupID]
}

// AddressGroup implements source.Source.
func (s *Source) AddressGroup(id string) []netip.Prefix {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.addressGroups.shown[id]
}

// Peers implements source.Source.
func (s *Source) Peers(t resource.NetworkType) (peers []netip.Addr, complete bool) {
	s.mu.RLock()
	peers, complete = s.peers.shown[string(t)], s.completePeers.Has(t)
	inUse := s.inUse
	s.mu.RUnlock()
	if !complete && !inUse {
		peers, _ = s.live.Peers(t)
	}
	return peers, complete
}

// Remotes implements source.Source. Once saved state is in use, its entries count until the live table is complete.
func (s *Source) Remotes(networkID string) source.Remotes {
	s.mu.RLock()
	remotes := source.Remotes{Flood: s.flood.shown[networkID], FDB: s.fdb.shown[networkID], Complete: s.completeRemotes.Has(networkID)}
	inUse := s.inUse
	s.mu.RUnlock()
	if !remotes.Complete && !inUse {
		return s.live.Remotes(networkID)
	}
	return remotes
}
