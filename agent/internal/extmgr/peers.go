package extmgr

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
)

// peersKey stands for the list of peers in a worker's otherHosts. Any other key is the id of a network.
const peersKey = ""

// otherHosts implements extapi.OtherHosts.
type otherHosts struct {
	remotes func(networkID string) source.Remotes
	mu      sync.Mutex
	peers   []pipeline.Peer
}

func (o *otherHosts) Remotes(networkID string) source.Remotes { return o.remotes(networkID) }

func (o *otherHosts) Peers() []pipeline.Peer {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.peers
}

// Reach returns the widest that any member needs.
func Reach(members []Member) extensions.Reach {
	reach := extensions.NoPeers
	for _, m := range members {
		reach = max(reach, m.Needs.Peers)
	}
	return reach
}

// SetPeers takes the tunnels that are up, sorted.
func (m *Manager) SetPeers(peers []pipeline.Peer) {
	m.otherHosts.mu.Lock()
	changed := !slices.Equal(peers, m.otherHosts.peers)
	m.otherHosts.peers = peers
	m.otherHosts.mu.Unlock()
	if !changed {
		return
	}
	for _, w := range m.workers {
		w.queuePeers()
	}
}

// InvalidateRemotes says that other hosts' ports on a network may have changed.
func (m *Manager) InvalidateRemotes(networkID string) {
	for _, w := range m.workers {
		w.queueRemotes(networkID)
	}
}

func (w *worker) queuePeers() {
	if _, follows := w.Extension.(extensions.PeerHandler); follows {
		w.otherHosts.RetryNow(peersKey)
		w.otherHosts.Add(peersKey)
	}
}

func (w *worker) queueRemotes(networkID string) {
	if _, follows := w.Extension.(extensions.RemotePortHandler); follows {
		w.otherHosts.RetryNow(networkID)
		w.otherHosts.Add(networkID)
	}
}

// dispatchOtherHosts hands over one change on other hosts, and reports whether there was one.
func (w *worker) dispatchOtherHosts(ctx context.Context) bool {
	w.mu.Lock()
	early := w.firstPass == nil
	w.mu.Unlock()
	if early {
		return false // With only some of the ports, it would shrink the flows that they share.
	}
	key, due := w.otherHosts.Pop()
	if !due {
		return false
	}
	var err error
	if key == peersKey {
		err = w.callback(ctx, "HandlePeers", cookie.Scope{}, w.Extension.(extensions.PeerHandler).HandlePeers)
	} else {
		err = w.callback(ctx, "HandleRemotePorts", cookie.Scope{}, func(ctx context.Context) error {
			return w.Extension.(extensions.RemotePortHandler).HandleRemotePorts(ctx, key)
		})
	}
	if ctx.Err() == nil {
		w.otherHosts.Done(key, err)
	}
	return true
}

// knowsOtherHosts reports whether the extension has taken in every such change.
func (w *worker) knowsOtherHosts() bool {
	return w.otherHosts.Len() == 0 && len(w.otherHosts.Errors()) == 0
}

// otherHostsProblem is the error of one such change that the extension keeps failing on.
func (w *worker) otherHostsProblem() string {
	errs := w.otherHosts.Errors()
	if len(errs) == 0 {
		return ""
	}
	return errs[slices.Min(slices.Collect(maps.Keys(errs)))].Error()
}
