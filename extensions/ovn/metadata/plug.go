package metadata

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/l2agent/l2agent/extensions/ovn"
)

type bridgeRow struct {
	Name  string     `ovsdb:"name"`
	Ports []ovn.UUID `ovsdb:"ports"`
}

// progressRow says how far ovs-vswitchd has got with what has been asked of it.
type progressRow struct {
	Asked int `ovsdb:"next_cfg"`
	Done  int `ovsdb:"cur_cfg"`
}

type portRow struct {
	Name string `ovsdb:"name"`
}

type interfaceRow struct {
	Name        string `ovsdb:"name"`
	OFPort      int    `ovsdb:"ofport"`
	LogicalPort string `ovsdb:"external_ids:iface-id"`
}

// plug makes the device a port of the integration bridge and of no other, bound to the logical port.
func (e *extension) plug(ctx context.Context, device, logicalPort string) error {
	bridge, _, ok := e.bridges.Find(func(b bridgeRow) bool { return b.Name == e.local.IntegrationBridge() })
	if !ok {
		return fmt.Errorf("there is no bridge %s; is ovn-controller running?", e.local.IntegrationBridge())
	}
	port, holder := e.findPort(device)
	id, row, ok := e.interfaces.Find(func(i interfaceRow) bool { return i.Name == device })
	if holder == bridge && ok {
		if row.LogicalPort == logicalPort {
			return nil
		}
		return e.api.Transact(ctx, ovn.Local, ovn.Update("Interface", id, ovn.SetKey("external_ids", "iface-id", logicalPort)))
	}
	newInterface := ovn.NewUUID("interface")
	newPort := ovn.NewUUID("port")
	ops := []ovn.Operation{
		ovn.Insert("Interface", newInterface, ovn.Set("name", device), ovn.SetKey("external_ids", "iface-id", logicalPort)),
		ovn.Insert("Port", newPort, ovn.Set("name", device), ovn.Set("interfaces", newInterface)),
		ovn.Update("Bridge", bridge, ovn.Add("ports", newPort)),
	}
	if holder != "" {
		ops = append(ops, ovn.Update("Bridge", holder, ovn.Remove("ports", port)))
	}
	return e.api.Transact(ctx, ovn.Local, ops...)
}

func (e *extension) unplug(ctx context.Context, device string) error {
	port, holder := e.findPort(device)
	if holder == "" {
		return nil
	}
	return e.api.Transact(ctx, ovn.Local, ovn.Update("Bridge", holder, ovn.Remove("ports", port)))
}

// release is unplug for a device that is about to be made anew. A switch that did not see the port go would
// keep listening to the old one. If it does not answer in time, it is taken not to be running.
func (e *extension) release(ctx context.Context, device string) error {
	_, _, open := e.interfaces.Find(func(i interfaceRow) bool { return i.Name == device && i.OFPort > 0 })
	if err := e.unplug(ctx, device); err != nil || !open {
		return err
	}
	root, _, _ := e.progress.Find(func(progressRow) bool { return true })
	if err := e.api.Transact(ctx, ovn.Local, ovn.Update(e.progress.Name, root, ovn.Increment("next_cfg"))); err != nil {
		return err
	}
	mine, _ := e.progress.Get(root)
	for end := time.Now().Add(5 * time.Second); time.Now().Before(end) && ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		if now, _ := e.progress.Get(root); now.Done >= mine.Asked {
			break
		}
	}
	return ctx.Err()
}

func (e *extension) findPort(device string) (port, bridge ovn.UUID) {
	port, _, ok := e.ports.Find(func(p portRow) bool { return p.Name == device })
	if ok {
		bridge, _, _ = e.bridges.Find(func(b bridgeRow) bool { return slices.Contains(b.Ports, port) })
	}
	return port, bridge
}
