// Package flow describes OpenFlow flows as typed values, and converts them to
// and from ovs-ofctl's text syntax and the OpenFlow 1.4 wire format with Open
// vSwitch's extensions (see ovs-fields(7) and ovs-actions(7)).
//
// The wire form is canonical: flows that are the same to the switch give the
// same bytes, and those are the bytes that the switch dumps.
//
// The package keeps no state, and its values are safe for concurrent reading.
package flow

import (
	"fmt"
	"strconv"
)

// Table is the number of a flow table, 0 to MaxTable.
type Table uint8

// Cookie is a flow's label. It is not part of the flow's identity.
type Cookie uint64

// OFPort is an OpenFlow port number. The 16-bit numbers of the reserved ports,
// such as the 65534 that OVSDB reports for a bridge's own port, are understood.
type OFPort uint32

// VLAN is an 802.1Q VLAN ID, 0 to 4095.
type VLAN uint16

const (
	// MaxTable is the last usable table: the switch keeps 254 for itself.
	MaxTable Table = 253
	// SameTable makes Resubmit search the table that its flow is in.
	SameTable Table = 255
	// DefaultPriority is the priority of a flow whose text gives none.
	DefaultPriority = 32768
)

// The reserved ports.
const (
	PortIn         OFPort = 0xfffffff8
	PortTable      OFPort = 0xfffffff9
	PortNormal     OFPort = 0xfffffffa
	PortFlood      OFPort = 0xfffffffb
	PortAll        OFPort = 0xfffffffc
	PortController OFPort = 0xfffffffd
	PortLocal      OFPort = 0xfffffffe

	// PortUnset is the value of FieldActionSetOutput while the action set has no output.
	PortUnset OFPort = 0xfffffff7

	portNone      OFPort = 0xffffffff
	firstReserved OFPort = 0xff00
)

var portNames = [...]string{"IN_PORT", "TABLE", "NORMAL", "FLOOD", "ALL", "CONTROLLER", "LOCAL", "ANY"}

// wide gives a reserved port its 32-bit number.
func (p OFPort) wide() OFPort {
	if p >= firstReserved && p <= 0xffff {
		return p | 0xffff0000
	}
	return p
}

// exists reports whether p is an ordinary number or a reserved port in use.
func (p OFPort) exists() bool {
	p = p.wide()
	return p < firstReserved || p >= PortIn && p != portNone
}

func (p OFPort) format(b []byte) []byte {
	p = p.wide()
	if p >= PortIn {
		return append(b, portNames[p-PortIn]...)
	}
	return strconv.AppendUint(b, uint64(p), 10)
}

// Flow is one entry of a flow table. Table, Priority and Match identify it.
type Flow struct {
	Table    Table
	Priority uint16
	Match    Match
	// Actions run in order. With none, the packet is dropped.
	Actions Actions
	Cookie  Cookie
	// IdleTimeout and HardTimeout are in seconds; 0 means never.
	IdleTimeout, HardTimeout uint16
	// Importance says which flows a full table evicts last, if it is set to evict.
	Importance uint16
}

// String returns f as a line of a flow dump, without counters. If f is valid,
// Parse and ovs-ofctl read it back with the same meaning.
func (f Flow) String() string { return string(f.format(make([]byte, 0, 256))) }

func (f Flow) format(b []byte) []byte {
	if f.Cookie != 0 {
		b = append(appendHex(append(b, "cookie="...), uint64(f.Cookie)), ", "...)
	}
	b = append(appendNumber(b, "table=", f.Table), ", "...)
	if f.IdleTimeout != 0 {
		b = append(appendNumber(b, "idle_timeout=", f.IdleTimeout), ", "...)
	}
	if f.HardTimeout != 0 {
		b = append(appendNumber(b, "hard_timeout=", f.HardTimeout), ", "...)
	}
	if f.Importance != 0 {
		b = append(appendNumber(b, "importance=", f.Importance), ", "...)
	}
	b = append(appendNumber(b, "priority=", f.Priority), ',')
	b = trimComma(f.Match.format(b))
	return f.Actions.format(append(b, " actions="...), 0)
}

// MarshalText returns the text of String, or the error of Validate.
func (f Flow) MarshalText() ([]byte, error) {
	if err := f.Validate(); err != nil {
		return nil, err
	}
	return f.format(nil), nil
}

// List is several flows.
type List []Flow

// MarshalText returns a line for each flow, or an error if any is invalid.
func (l List) MarshalText() ([]byte, error) {
	var b []byte
	for i, f := range l {
		if err := f.Validate(); err != nil {
			return nil, fmt.Errorf("flow %d of %d: %w", i+1, len(l), err)
		}
		b = append(f.format(b), '\n')
	}
	return b, nil
}

// Text is flows or a selector in ovs-ofctl's syntax, not yet parsed.
type Text string

// MarshalText returns t as it is.
func (t Text) MarshalText() ([]byte, error) { return []byte(t), nil }
