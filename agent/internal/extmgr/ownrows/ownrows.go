// Package ownrows keeps the ports and mirrors that extensions want, and removes the bridges that they no longer do.
//
// Extensions edit the wanted set from any goroutine. Scan and Sync belong to the loop, which compares all of it
// with the database whenever either has changed.
package ownrows

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"sync"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/extapi"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/owned"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
)

const (
	// The switch hands out no number above 32767 unasked, so a flow that outlives its port reaches no guest.
	firstNumber, numbers = 60000, 4096
	// maxPorts is for all extensions together. maxMirrors is the switch's limit for a bridge.
	maxPorts, maxMirrors = 1024, 32
	maxDeviceName        = 15
)

var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$`)

// Options holds what a Keeper works with.
type Options struct {
	DB *vswitch.Switch
	// Int and Tun are those bridges' names. Shared lists all of the agent's.
	Int, Tun string
	Shared   []string
	// Own holds the bridges that each enabled extension has declared.
	Own map[string][]string
	// IsAgents reports whether a name is that of one of the agent's patch ports.
	IsAgents func(port string) bool
	// IsPeer reports whether the agent takes a type of tunnel from an address.
	IsPeer func(pipeline.Peer) bool
	// Bell asks for a pass.
	Bell wake.Bell
}

// holder is whose a row is.
type holder struct {
	owner string
	scope cookie.Scope
}

type port struct {
	extapi.OwnPort
	holder
	number int
}

type mirror struct {
	extapi.Mirror
	holder
}

// rowKey names a port or a mirror of an owner's.
type rowKey struct{ owner, name string }

// Keeper holds the wanted set.
type Keeper struct {
	opts    Options
	written wake.Broadcast

	mu      sync.Mutex
	ports   map[string]port
	mirrors map[rowKey]mirror
	// found holds the owners of the marked ports that exist, by name.
	found map[string]string
	// synced holds the owners that have stated all that they want.
	// givenUpPorts and givenUpMirrors hold what the others have taken back, which goes without waiting for that.
	synced                       set.Set[string]
	givenUpPorts, givenUpMirrors set.Set[rowKey]
	// problems holds, by owner, why the switch lacks some of its rows.
	problems map[string][]string
	// version counts the reasons to write. Passes have planned for those up to planned, and have tried those up to
	// tried. cfg is the configuration with the last write.
	version, planned, tried, cfg int
}

// New writes nothing.
func New(opts Options) *Keeper {
	return &Keeper{
		opts: opts, ports: map[string]port{}, mirrors: map[rowKey]mirror{}, found: map[string]string{},
		synced: set.Of[string](), givenUpPorts: set.Of[rowKey](), givenUpMirrors: set.Of[rowKey](),
	}
}

// changed is called with mu held.
func (k *Keeper) changed() {
	k.version++
	k.opts.Bell.Ring()
}

// SetPorts replaces an owner's ports in a scope, or changes nothing.
func (k *Keeper) SetPorts(owner string, scope cookie.Scope, wanted []extapi.OwnPort) ([]flow.OFPort, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	h := holder{owner, scope}
	next := maps.Clone(k.ports)
	maps.DeleteFunc(next, func(_ string, p port) bool { return p.holder == h })
	var ofports []flow.OFPort
	for _, want := range wanted {
		p := port{OwnPort: want, holder: h}
		if err := k.checkPort(p, next); err != nil {
			return nil, fmt.Errorf("port %q: %w", p.Name, err)
		}
		p.number = k.number(p, next)
		next[p.Name] = p
		ofports = append(ofports, flow.OFPort(p.number))
	}
	if reflect.DeepEqual(next, k.ports) {
		return ofports, nil
	}
	for name, p := range k.ports {
		if _, stays := next[name]; !stays {
			k.givenUpPorts.Add(rowKey{p.owner, name})
		}
	}
	k.ports = next
	k.changed()
	return ofports, nil
}

func (k *Keeper) checkPort(p port, others map[string]port) error {
	other, taken := others[p.Name]
	switch {
	case !validName.MatchString(p.Name) || p.Type == "internal" && len(p.Name) > maxDeviceName:
		return fmt.Errorf("use letters, digits and _.- for its name: up to 63, or %d for an internal port", maxDeviceName)
	case !slices.Contains(k.opts.Shared, p.Bridge) && !slices.Contains(k.opts.Own[p.owner], p.Bridge):
		return fmt.Errorf("bridge %q is neither the agent's nor among the extension's Needs", p.Bridge)
	case p.Bridge == k.opts.Tun && p.Options["remote_ip"] != "":
		return fmt.Errorf("the tunnels of %s are the agent's; use Peer.Send, or a bridge of the extension's own", p.Bridge)
	case taken:
		return fmt.Errorf("extension %s has that name in use; choose another", other.owner)
	case len(others) >= maxPorts:
		return fmt.Errorf("the extensions may have %d ports together", maxPorts)
	}
	return k.checkRow(p)
}

// checkRow lets an extension take over a port like the one that it wants, as its Python counterpart leaves it.
func (k *Keeper) checkRow(p port) error {
	row, exists := k.opts.DB.Port(p.Name)
	mark := row.ExternalIDs[owned.Key]
	_, enabled := k.opts.Own[mark]
	_, isBridge := k.opts.DB.Bridge(p.Name)
	switch {
	case isBridge || k.opts.IsAgents(p.Name):
	case !exists || mark == p.owner:
		return nil
	case !enabled && row.Bridge == p.Bridge && row.Type == p.Type && row.ExternalIDs[pipeline.PortIDKey] == "":
		return nil
	}
	return errors.New("the name is someone else's on this switch; choose another")
}

// number returns the one that a port has, or else a free one that its name leads to.
func (k *Keeper) number(p port, others map[string]port) int {
	if old, ok := k.ports[p.Name]; ok && old.Bridge == p.Bridge {
		return old.number
	}
	taken := set.Of[int]()
	for _, all := range []map[string]port{k.ports, others} {
		for _, other := range all {
			if other.Bridge == p.Bridge {
				taken.Add(other.number)
			}
		}
	}
	row, _ := k.opts.DB.Port(p.Name)
	if n := row.OFPortRequest; row.Bridge == p.Bridge && n >= firstNumber && n < firstNumber+numbers && !taken.Has(n) {
		return n
	}
	for _, other := range k.opts.DB.Ports(p.Bridge) {
		taken.Add(other.OFPort, other.OFPortRequest)
	}
	h := fnv.New32a()
	_, _ = h.Write([]byte(p.Name)) // A hash never fails to write.
	n := int(h.Sum32() % numbers)
	for tries := 0; taken.Has(firstNumber+n) && tries < numbers; tries++ {
		n = (n + 1) % numbers
	}
	return firstNumber + n
}

// SetMirrors replaces an owner's mirrors in a scope, or changes nothing.
func (k *Keeper) SetMirrors(owner string, scope cookie.Scope, wanted []extapi.Mirror) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	h := holder{owner, scope}
	next := maps.Clone(k.mirrors)
	maps.DeleteFunc(next, func(_ rowKey, m mirror) bool { return m.holder == h })
	for _, want := range wanted {
		key := rowKey{owner, want.Name}
		_, taken := next[key]
		output := k.ports[want.Output]
		switch {
		case taken:
			return fmt.Errorf("mirror %q: the extension has another of that name", want.Name)
		case output.owner != owner || output.Bridge != k.opts.Int:
			return fmt.Errorf("mirror %q: its output %q is not a port of the extension's on %s; call SetPorts first", want.Name, want.Output, k.opts.Int)
		case len(next) >= maxMirrors:
			return fmt.Errorf("mirror %q: the switch takes only %d on a bridge", want.Name, maxMirrors)
		}
		next[key] = mirror{want, h}
	}
	if reflect.DeepEqual(next, k.mirrors) {
		return nil
	}
	for key := range k.mirrors {
		if _, stays := next[key]; !stays {
			k.givenUpMirrors.Add(key)
		}
	}
	k.mirrors = next
	k.changed()
	return nil
}

// Drop empties a scope.
func (k *Keeper) Drop(owner string, scope cookie.Scope) {
	k.mu.Lock()
	hasPorts := len(k.ports) > 0
	hasMirrors := len(k.mirrors) > 0
	k.mu.Unlock()
	// Neither call can fail without a row.
	if hasMirrors {
		_ = k.SetMirrors(owner, scope, nil)
	}
	if hasPorts {
		_, _ = k.SetPorts(owner, scope, nil)
	}
}

// Synced says that an owner has stated all that it wants, so that the rest can go.
func (k *Keeper) Synced(owner string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.synced.Add(owner)
	k.changed()
}

// Problem says why the switch lacks something that an owner wants, or is empty.
func (k *Keeper) Problem(owner string) string {
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(k.problems[owner]) == 0 {
		return ""
	}
	return slices.Min(k.problems[owner])
}

// Rows lists what an owner wants, sorted.
func (k *Keeper) Rows(owner string) (rows []owned.Row) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, name := range k.opts.Own[owner] {
		rows = append(rows, owned.Row{Kind: owned.Bridge, Bridge: name, Name: name})
	}
	for _, p := range k.ports {
		if p.owner == owner {
			rows = append(rows, owned.Row{Kind: owned.Port, Bridge: p.Bridge, Name: p.Name})
		}
	}
	for key := range k.mirrors {
		if key.owner == owner {
			rows = append(rows, owned.Row{Kind: owned.Mirror, Bridge: k.opts.Int, Name: key.name})
		}
	}
	slices.SortFunc(rows, func(a, b owned.Row) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name)) })
	return rows
}

// Idle reports whether a pass has tried all that is wanted now. If not, another pass follows the one that does.
func (k *Keeper) Idle() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.tried != k.version {
		k.opts.Bell.Ring()
	}
	return k.tried == k.version
}

// AwaitIdle waits until a pass has tried all that is wanted now, and the switch has applied that.
func (k *Keeper) AwaitIdle(ctx context.Context) error {
	for {
		k.mu.Lock()
		idle, cfg, next := k.tried == k.version, k.cfg, k.written.Next()
		k.mu.Unlock()
		if idle {
			return k.opts.DB.AwaitApplied(ctx, min(cfg, k.opts.DB.NextCfg()))
		}
		select {
		case <-next:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
