package fdb

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/l2agent/l2agent/rpc/resource"
)

// entry is an address in a device's own forwarding database, which "bridge fdb" shows as "self permanent".
type entry struct {
	device string
	mac    resource.MAC
}

func compareEntries(a, b entry) int {
	return cmp.Or(cmp.Compare(a.device, b.device), slices.Compare(a.mac[:], b.mac[:]))
}

// table keeps the devices' entries. The kernel does not say who added one, so the table has to remember.
type table struct {
	// owned is true for an entry that goes with its last port, and false for one that someone else had added first.
	owned map[entry]bool
	// saved is owned as the record has it.
	saved map[entry]bool
	// tried holds the outcome of each addition since the last repair.
	tried map[entry]error
	// synced is true once all ports are known that were there at the start.
	synced bool
}

func newTable(owned map[entry]bool) *table {
	return &table{owned: owned, saved: maps.Clone(owned), tried: map[entry]error{}}
}

// update adds the entries that ports want, and removes those of ours that none does. It returns the first failure.
func (t *table) update(byPort map[string][]entry) error {
	wanted := map[entry]bool{}
	failed := map[entry]error{}
	for _, entries := range byPort {
		for _, e := range entries {
			wanted[e] = true
			if _, tried := t.tried[e]; !tried {
				t.tried[e] = t.add(e)
			}
			failed[e] = t.tried[e]
		}
	}
	for e := range t.owned {
		if t.synced && !wanted[e] {
			failed[e] = t.remove(e)
		}
	}
	maps.DeleteFunc(failed, func(_ entry, err error) bool { return err == nil })
	if len(failed) == 0 {
		return nil
	}
	return failed[slices.MinFunc(slices.Collect(maps.Keys(failed)), compareEntries)]
}

func (t *table) add(e entry) error {
	err := e.request(netlink.NeighAdd)
	_, known := t.owned[e]
	switch {
	case err == nil:
		t.owned[e] = true
	case !errors.Is(err, unix.EEXIST):
		return e.explain("add", err)
	case !known:
		// The entry of a port that was there at the start is the Python agent's, or ours from just before a crash.
		t.owned[e] = !t.synced
	}
	return nil
}

func (t *table) remove(e entry) error {
	if t.owned[e] {
		err := e.request(netlink.NeighDel)
		if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, errNoDevice) {
			return e.explain("remove", err)
		}
	}
	delete(t.owned, e)
	delete(t.tried, e)
	return nil
}

func (e entry) request(send func(*netlink.Neigh) error) error {
	index, err := deviceIndex(e.device)
	if err != nil {
		return err
	}
	return send(&netlink.Neigh{
		Family: unix.AF_BRIDGE, LinkIndex: index, HardwareAddr: e.mac[:],
		Flags: netlink.NTF_SELF, State: netlink.NUD_PERMANENT | netlink.NUD_NOARP,
	})
}

func (e entry) explain(verb string, err error) error {
	if errors.Is(err, unix.EPERM) {
		err = fmt.Errorf("%w; give the agent CAP_NET_ADMIN", err)
	}
	return fmt.Errorf("cannot %s the entry for %s on %s: %w", verb, e.mac, e.device, err)
}

var errNoDevice = errors.New("there is no such device; correct [FDB] shared_physical_device_mappings")

// deviceIndex does not ask netlink.LinkByName, which has the card's driver query each of its virtual functions.
func deviceIndex(name string) (int, error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", name, errNoDevice) // The name is too long for one.
	}
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", name, err)
	}
	defer func() { _ = unix.Close(socket) }()
	err = unix.IoctlIfreq(socket, unix.SIOCGIFINDEX, request)
	if errors.Is(err, unix.ENODEV) {
		err = errNoDevice
	}
	if err != nil {
		return 0, fmt.Errorf("%s: %w", name, err)
	}
	return int(request.Uint32()), nil
}
