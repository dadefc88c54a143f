// Package standalone is the Source for hosts without OpenStack: it takes the network from a YAML file,
// or a folder of them, and follows edits. The format is described in docs/reference/network-file.md.
//
// A change applies whole or not at all. While the files are wrong, the last good state stays in force.
//
// An edit that changes only ports of other hosts is applied from the files that it touches, with the help of an index.
// Any other edit, and any fault, has all files read and checked together.
package standalone

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sync/errgroup"

	"github.com/l2agent/l2agent/extensions/watchfile"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc"
	"github.com/l2agent/l2agent/rpc/resource"
)

const (
	// retryPause is the wait after a read that failed, for a cause that may pass with no change to the file.
	retryPause = time.Second
	// confirmPause is the wait before a file's absence is believed. A read that one file has caused may
	// fall between the removal and the return of another, as during a git checkout.
	confirmPause = 200 * time.Millisecond
)

// Options says what to read, and which host this is.
type Options struct {
	// Path is a file, or a folder whose *.yaml and *.yml files are merged.
	Path string
	// Host is this host's name in the files.
	Host string
	// LocalIP is this host's tunnel endpoint. Without one there are no peers and no remotes.
	LocalIP netip.Addr
}

// Source implements source.Source.
type Source struct {
	opts Options
	log  *logrus.Entry
	// changed has Run read the files.
	changed wake.Bell
	// afresh has it read and check all of them, whatever it remembers.
	afresh atomic.Bool

	mu sync.RWMutex
	// view is replaced, never changed. It is empty until health is Ready.
	view     *view
	health   source.Health
	followed set.Set[string]
	kinds    []resource.Kind
}

var _ source.Source = (*Source)(nil)

// New returns a Source that reads nothing until Run.
func New(opts Options, log *logrus.Entry) *Source {
	return &Source{
		opts: opts, log: log.WithField("path", opts.Path), view: &view{}, followed: set.Of[string](), changed: wake.NewBell(),
		health: source.Health{Problem: opts.Path + " has not been read yet", Loading: true},
	}
}

// Run follows the files until ctx ends, and then returns nil. Missing or invalid files do not end it.
func (s *Source) Run(ctx context.Context, notify func(source.Change)) error {
	group, ctx := errgroup.WithContext(ctx)
	// The watch goes on during a reload, so that it sees each writer come and go.
	group.Go(func() error { return watchfile.Watch(ctx, s.opts.Path, s.changed.Ring) })
	files := &loader{opts: s.opts, kinds: s.kinds}
	var retry <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return group.Wait()
		case <-s.changed:
		case <-retry:
		}
		retry = nil
		afresh := s.afresh.Swap(false)
		if afresh {
			files.index = nil
		}
		next, err := files.load()
		_, unreadable := errors.AsType[unreadableError](err)
		switch {
		case errors.Is(err, errUnconfirmed):
			retry = time.After(confirmPause - time.Since(files.missingSince))
		case unreadable:
			retry = time.After(retryPause)
			s.refuse(err)
		case err != nil:
			s.refuse(err)
		default:
			change, differs := s.adopt(next)
			if differs {
				notify(change)
			}
		}
	}
}

func (s *Source) refuse(err error) {
	busy := errors.Is(err, watchfile.ErrBusy)
	s.mu.Lock()
	repeat := s.health.Problem == err.Error()
	s.health.Problem = err.Error()
	s.health.Loading = false
	if !repeat && !busy {
		s.health.Dropped++
	}
	s.mu.Unlock()
	switch {
	case repeat:
	case busy:
		s.log.WithError(err).Info("waiting for the network description to be written")
	default:
		s.log.WithError(err).Error("network description refused; nothing changes until it is corrected")
	}
}

func (s *Source) adopt(next *view) (change source.Change, differs bool) {
	s.mu.Lock()
	old, health := s.view, s.health
	s.view = next
	s.health.Ready = true
	s.health.Loading = false
	s.health.Problem = ""
	change = source.Change{All: true}
	if health.Ready {
		change = diff(old, next, s.followed)
	}
	s.mu.Unlock()

	differs = change.All || change.Peers ||
		len(change.Ports)+len(change.SecurityGroups)+len(change.Members)+len(change.AddressGroups)+len(change.Remotes) > 0
	if differs || health.Problem != "" {
		s.log.WithFields(logrus.Fields{"ports": len(next.ports), "peers": len(next.peers)}).Info("network description loaded")
	}
	if next.mismatch != "" && next.mismatch != old.mismatch {
		s.log.WithField("reason", next.mismatch).Warn("network description does not fit this host")
	}
	return change, differs
}

func (s *Source) current() (v *view, ready bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.view, s.health.Ready
}

// Health reports why the files on disk are not in force, or else what in them does not fit this host.
func (s *Source) Health() source.Health {
	s.mu.RLock()
	defer s.mu.RUnlock()
	health := s.health
	health.Problem = cmp.Or(health.Problem, s.view.mismatch)
	return health
}

// Subscribe names the kinds that ports come with. The files are checked whole in any case.
func (s *Source) Subscribe(kinds ...resource.Kind) { s.kinds = slices.Clone(kinds) }

// Bus returns nil, as there is no message bus.
func (*Source) Bus() rpc.Bus { return nil }

// Follow asks to hear of changes to these ports even while they do not belong here.
func (s *Source) Follow(portIDs ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.followed.Add(portIDs...)
}

// Keep is Follow, as nothing here depends on whether a port is plugged in.
func (s *Source) Keep(portIDs ...string) { s.Follow(portIDs...) }

// Forget undoes Follow.
func (s *Source) Forget(portIDs ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range portIDs {
		delete(s.followed, id)
	}
}

// Port looks up a port, followed or not. It is Pending only until the files have been read.
func (s *Source) Port(id string) source.Binding {
	v, ready := s.current()
	if !ready {
		return source.Binding{State: source.Pending}
	}
	if port, ok := v.ports[id]; ok {
		return source.Binding{State: source.Bound, Port: port, Related: v.related[id], TakenMACs: v.takenMACs[id]}
	}
	return source.Binding{State: source.Unbound, Reason: v.whyUnbound(id, s.opts)}
}

// SecurityGroup looks up a group of one of this host's ports, or one that their rules name.
func (s *Source) SecurityGroup(id string) (source.SecurityGroup, bool) {
	v, _ := s.current()
	group, ok := v.groups[id]
	return group, ok
}

// Members returns the addresses of a remote group's ports, on all hosts.
func (s *Source) Members(groupID string) []resource.AddressPair {
	v, _ := s.current()
	return v.members[groupID]
}

// AddressGroup returns the prefixes of an address group that a rule names.
func (s *Source) AddressGroup(id string) []netip.Prefix {
	v, _ := s.current()
	return v.addressGroups[id]
}

// Loaded is true for every group, as the files are read whole.
func (*Source) Loaded(string) bool { return true }

// Peers returns the other hosts' endpoints, which are the same for each type of tunnel.
func (s *Source) Peers(t resource.NetworkType) (peers []netip.Addr, complete bool) {
	v, ready := s.current()
	if !t.Tunneled() {
		return nil, ready
	}
	return v.peers, ready
}

// Remotes returns the ports of other hosts that are up on a tunnel network.
func (s *Source) Remotes(networkID string) source.Remotes {
	v, ready := s.current()
	remotes := v.remotes[networkID]
	remotes.Complete = ready
	return remotes
}

// Report does nothing, as there is no server to tell.
func (*Source) Report(source.PortStatus) {}

// SetHost does nothing, as there is no server to tell.
func (*Source) SetHost(source.HostStatus) {}
