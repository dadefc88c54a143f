package hybrid

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/base/backoff"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// timeLimit bounds the work on iptables and a full table of connections.
const timeLimit = time.Minute

// checkInterval bounds how long a flush of the host's rules, or the loading of old ones, goes unnoticed.
const checkInterval = time.Minute

var retries = backoff.Policy{First: time.Second, Max: time.Minute}

// Options holds what a Keeper works with.
type Options struct {
	Config *config.Config
	// Ports returns those that have a local VLAN.
	Ports func() []pipeline.Port
	// AwaitFlows returns once no packet can pass br-int by the last agent's flows.
	AwaitFlows func(context.Context) error
	// Bell asks the loop for a pass.
	Bell wake.Bell
	Log  *logrus.Entry
}

// Keeper keeps iptables out of the guests' way. It does nothing while the host has no guest on a Linux bridge,
// nor if security groups are not enforced. Only Run and Preview are safe for concurrent use.
type Keeper struct {
	Options
	// veths holds the interfaces that lead to Linux bridges.
	veths set.Set[string]
	dirty atomic.Bool
	// watching is true from the first successful Sync on, and check asks Run to look now.
	watching atomic.Bool
	check    wake.Bell

	failures int
	failure  error
	retryAt  time.Time

	mu      sync.Mutex
	preview []string
}

// NewKeeper returns a Keeper that knows no interface.
func NewKeeper(opts Options) *Keeper {
	k := &Keeper{Options: opts, veths: set.Of[string](), check: wake.NewBell()}
	k.Invalidate()
	return k
}

// Scan takes note of an interface, on any bridge of the switch.
func (k *Keeper) Scan(name string, present bool) {
	id, isVeth := strings.CutPrefix(name, vethPrefix)
	switch {
	case !present:
		delete(k.veths, name)
	case isVeth && k.Config.SecurityGroup.Enforced() && !k.veths.Has(name) && HasBridge(id):
		k.veths.Add(name)
		k.Check()
	}
}

// Check has Run look at the rules now.
func (k *Keeper) Check() { k.check.Ring() }

// Run watches the rules until ctx ends. That is done beside the loop, as listing a host's rules can take seconds.
func (k *Keeper) Run(ctx context.Context) {
	for tick := time.Tick(checkInterval); ; {
		select {
		case <-tick:
		case <-k.check:
		case <-ctx.Done():
			return
		}
		if k.watching.Load() && !k.dirty.Load() && !bypassed(ctx) {
			k.Invalidate()
			k.Bell.Ring()
		}
	}
}

func bypassed(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	rules, err := Read(ctx)
	return err == nil && rules.Bypassed()
}

// Invalidate makes work for Sync.
func (k *Keeper) Invalidate() { k.dirty.Store(true) }

// Dirty reports whether there is work for Sync.
func (k *Keeper) Dirty() bool {
	// Our rules would load br_netfilter. Only the hybrid driver's hosts expect that.
	return k.dirty.Load() && len(k.veths) > 0 && (k.Config.SecurityGroup.Hybrid() || exists("/proc/sys/net/bridge"))
}

// tracked returns the ports whose connections can be taken over. The userspace datapath has a table of its own.
func (k *Keeper) tracked() []pipeline.Port {
	if k.Config.OVS.DatapathType != "system" {
		return nil
	}
	return k.Ports()
}

// Prepare comes before the agent's first flows.
func (k *Keeper) Prepare(ctx context.Context) {
	if !k.Dirty() || k.Config.DryRun {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	rules, err := Read(ctx)
	if err == nil { // Sync reports the fault.
		rules.CopyConnections(ctx, k.tracked(), k.Log)
	}
}

// Sync comes after them. Soon after a failure it only returns that again.
func (k *Keeper) Sync(ctx context.Context) error {
	k.dirty.Store(false)
	if time.Now().Before(k.retryAt) {
		return k.failure
	}
	k.failure = k.sync(ctx)
	if k.failure == nil {
		k.failures = 0
		k.watching.Store(!k.Config.DryRun)
		return nil
	}
	k.failures++
	k.retryAt = time.Now().Add(retries.After(k.failures))
	return k.failure
}

func (k *Keeper) sync(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	rules, err := Read(ctx)
	if err != nil || rules.Settled() {
		return err
	}
	if k.Config.DryRun {
		k.foretell(rules)
		return nil
	}
	if rules.FilteredPorts() > 0 {
		if err := k.AwaitFlows(ctx); err != nil {
			return fmt.Errorf("they stay until our flows are known to be in force: %w", err)
		}
	}
	return rules.Replace(ctx, k.tracked(), k.Log)
}

func (k *Keeper) foretell(rules *Rules) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.preview = []string{"iptables: what crosses the qbr bridges is accepted untracked, by rules in the chains " + chainPrefix + "*"}
	if rules.FilteredPorts() == 0 {
		return
	}
	k.preview = append(k.preview, fmt.Sprintf("iptables: Neutron's rules for %d ports are removed once our flows are in force", rules.FilteredPorts()))
	if len(k.tracked()) > 0 {
		k.preview = append(k.preview, "iptables: the open connections of those ports are kept")
	}
}

// Preview says what Sync would have done, in a dry run.
func (k *Keeper) Preview() []string {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.preview
}
