package staticflows

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"strconv"
	"strings"

	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/rpc/resource"
)

// entry is one item of the file. It keeps its flow as text, which is the smallest form.
type entry struct {
	line     int
	bridge   string
	text     string
	eachPort bool
	// bypasses is true if the entry declares that its flow bypasses the filters.
	bypasses bool
}

// samplePort stands in for real ports when an entry is checked. No hand-written flow is likely to name it.
var samplePort = extensions.Port{
	Port: resource.Port{MAC: resource.MAC{0x02, 0x5a, 0x3c, 0x96, 0xe1, 0x07}}, OFPort: 65021, LocalVLAN: 4093,
}

// filler puts a port's values into an entry's text. They are numbers and addresses, so cannot change its syntax.
func filler(p extensions.Port) *strings.Replacer {
	return strings.NewReplacer(
		"{ofport}", strconv.Itoa(int(p.OFPort)), "{mac}", p.MAC.String(), "{vlan}", strconv.Itoa(int(p.LocalVLAN)))
}

var sampleFiller = filler(samplePort)

func (e entry) flow(fill *strings.Replacer) (flow.Flow, error) {
	text := e.text
	if e.eachPort {
		text = fill.Replace(text)
	}
	if strings.ContainsAny(text, "{}") {
		if !e.eachPort {
			return flow.Flow{}, errors.New("the flow has a placeholder; add \"each_port: true\" to have it filled in")
		}
		return flow.Flow{}, errors.New("the flow has an unknown placeholder; there are {ofport}, {mac} and {vlan}")
	}
	return flow.Parse(text)
}

// check returns the entry's flow, for the sample port if it is for each port.
func (e entry) check() (flow.Flow, error) {
	f, err := e.flow(sampleFiller)
	if err != nil {
		return f, err
	}
	if f.Cookie != 0 {
		return f, fmt.Errorf("the flow names cookie %#x; leave it out, and the agent fills in its own", uint64(f.Cookie))
	}
	return f, nil
}

// checkAccess holds the entry's flow to its own declaration, as the agent knows only that of the whole file.
func (e entry) checkAccess(host extensions.Host, f flow.Flow) error {
	err := host.CheckFlow(e.bridge, f)
	if !errors.Is(err, bridge.ErrBypassesFilters) {
		return err
	}
	if e.bypasses {
		return nil
	}
	return fmt.Errorf("%w; if that is meant, add \"bypasses_filters: true\" to the entry", err)
}

func anyBypasses(lists ...[]entry) bool {
	return slices.ContainsFunc(lists, func(entries []entry) bool {
		return slices.ContainsFunc(entries, func(e entry) bool { return e.bypasses })
	})
}

// identity stands for a bridge, table, priority and match: what makes two flows one to the switch.
type identity [2]uint64

var seeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

// completed returns a flow as the bridge installs it, and as it names it in an error or a conflict.
func completed(f flow.Flow) flow.Flow {
	f.Match = f.Match.Complete()
	return f
}

func identify(bridgeName string, f flow.Flow) identity {
	var scratch [256]byte
	b := append(append(scratch[:0], bridgeName...), 0, byte(f.Table))
	if withMatch, err := completed(f).Match.AppendBinary(binary.BigEndian.AppendUint16(b, f.Priority)); err == nil {
		b = withMatch
	}
	return identity{maphash.Bytes(seeds[0], b), maphash.Bytes(seeds[1], b)}
}
