// Package fdb is the fdb extension: it tells a network card that SR-IOV shares with Open vSwitch which MAC
// addresses are behind its physical function, so that its virtual functions' frames for them stay on the host.
// README.md has the behaviour.
package fdb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/l2agent/l2agent/extensions"
)

// repairInterval bounds how long a device is without its entries after its driver has been reloaded.
const repairInterval = 5 * time.Second

// servedOwners are prefixes, as in Neutron: guests, and the services that they send unicast to.
var servedOwners = []string{"compute:", "network:router_interface", "network:dhcp"}

type mapping struct{ physicalNetwork, device string }

type extension struct {
	api      *extensions.API
	mappings []mapping
	table    *table
	// wanted holds the entries of each port that has any.
	wanted map[string][]entry
}

var (
	_ extensions.APIConsumer  = (*extension)(nil)
	_ extensions.Configurable = (*extension)(nil)
	_ extensions.Declarer     = (*extension)(nil)
	_ extensions.Runner       = (*extension)(nil)
	_ extensions.SyncReporter = (*extension)(nil)
)

// New is the extension's [extensions.Definition].
func New() extensions.Extension { return &extension{wanted: map[string][]entry{}} }

func (*extension) Name() string { return "fdb" }

func (e *extension) Options() []extensions.Option {
	return []extensions.Option{{
		Name: "shared_physical_device_mappings", Required: true, Set: e.setMappings,
		Help: "List physical_network:device for each network card that SR-IOV shares with Open vSwitch.",
	}}
}

func (e *extension) setMappings(value string) error {
	e.mappings = nil
	for item := range strings.SplitSeq(value, ",") {
		item = strings.TrimSpace(item)
		if item == "" {
			continue
		}
		network, device, _ := strings.Cut(item, ":")
		m := mapping{strings.TrimSpace(network), strings.TrimSpace(device)}
		if m.physicalNetwork == "" || m.device == "" || strings.ContainsAny(m.device, ":/ \t\n") {
			return fmt.Errorf("%q is not of the form physical_network:device; separate items with commas", item)
		}
		e.mappings = append(e.mappings, m)
	}
	if len(e.mappings) == 0 {
		return errors.New("it names no device; write it like physnet1:eth0")
	}
	return nil
}

func (*extension) Needs() extensions.Needs { return extensions.Needs{ServiceOnly: true} }

func (e *extension) ConsumeAPI(api *extensions.API) { e.api = api }

func (e *extension) Initialize(context.Context) error {
	owned, err := readRecord(e.recordPath())
	if err != nil {
		// The entries of the ports that are here are adopted again, so this is no reason to serve none.
		e.api.Log().WithError(err).Warn("entries of ports that left while the agent was stopped may stay; find them with: bridge fdb show")
	}
	e.table = newTable(owned)
	return nil
}

func (e *extension) recordPath() string { return filepath.Join(e.api.Host().StatePath, "fdb.json") }

// HandlePort leaves a failure to the next repair, as an error would keep the extension from syncing.
func (e *extension) HandlePort(_ context.Context, p extensions.Port) error {
	served := slices.ContainsFunc(servedOwners, func(prefix string) bool { return strings.HasPrefix(p.DeviceOwner, prefix) })
	var entries []entry
	for _, m := range e.mappings {
		if served && m.physicalNetwork == p.Segment.PhysicalNetwork {
			entries = append(entries, entry{m.device, p.MAC})
		}
	}
	e.want(p.ID, entries)
	return nil
}

func (e *extension) DeletePort(_ context.Context, p extensions.Port) error {
	e.want(p.ID, nil)
	return nil
}

func (e *extension) want(portID string, entries []entry) {
	if slices.Equal(e.wanted[portID], entries) {
		return
	}
	e.wanted[portID] = entries
	if len(entries) == 0 {
		delete(e.wanted, portID)
	}
	e.apply()
}

// Synced removes the entries of the ports that left while the agent was stopped.
func (e *extension) Synced() bool {
	e.table.synced = true
	e.apply()
	return true
}

func (e *extension) Run(ctx context.Context) error {
	for tick := time.Tick(repairInterval); ; {
		select {
		case <-tick:
		case <-ctx.Done():
			return nil
		}
		if err := e.api.Do(ctx, e.repair); err != nil {
			return err
		}
	}
}

func (e *extension) repair(context.Context) error {
	clear(e.table.tried)
	e.apply()
	return nil
}

// apply brings the devices and the record up to date, and reports what fails.
func (e *extension) apply() {
	var problems []error
	for _, m := range e.mappings {
		_, err := deviceIndex(m.device)
		problems = append(problems, err)
	}
	if !e.api.Host().DryRun {
		problems = append(problems, e.table.update(e.wanted), e.table.save(e.recordPath()))
	}
	// The first keeps the problem to one line. The next shows once that is mended.
	e.api.SetProblem(cmp.Or(problems...))
}
