package openflow

import (
	"errors"
	"fmt"
	"strings"
)

var (
	// ErrClosed matches every error that is due to the connection having ended.
	ErrClosed = errors.New("the OpenFlow connection is closed")
	// ErrUnsupported matches the refusal of a request that the switch does not know.
	ErrUnsupported = errors.New("this release of Open vSwitch lacks the request")
	// ErrVersion matches the failure of a handshake with a bridge that lacks OpenFlow 1.4.
	ErrVersion = errors.New("the bridge does not offer OpenFlow 1.4; add OpenFlow14 to its protocols column, or clear the column")
)

// SwitchError is an error message from the switch.
type SwitchError struct {
	// Type and Code are OpenFlow's. An extension has Type 0xffff and an Experimenter.
	Type, Code   uint16
	Experimenter uint32
}

const (
	errorBadRequest   = 1
	errorMonitor      = 16
	errorBundle       = 17
	errorExperimenter = 0xffff
)

// errorNames has the name of each type, and then those of its codes from 0.
var errorNames = map[uint16]string{
	0: "hello failed: incompatible version, not permitted",
	errorBadRequest: "bad request: wrong version, unknown type, unknown multipart type, unknown experimenter, " +
		"unknown experimenter type, not permitted, wrong length, buffer already used, unknown buffer, bad table, " +
		"the connection has the secondary role, bad port, bad packet, multipart buffer overflow",
	2: "bad action: unknown type, wrong length, unknown experimenter, unknown experimenter type, bad output port, " +
		"bad argument, not permitted, too many actions, bad queue, no such group, inconsistent with the match, " +
		"unsupported order, bad tag, field cannot be set, wrong length in set_field, bad value in set_field, bad mask in set_field",
	3: "bad instruction: unknown type, unsupported type, bad table, unsupported metadata, unsupported metadata mask, " +
		"unknown experimenter, unknown experimenter type, wrong length, not permitted, given twice",
	4: "bad match: unknown type, wrong length, bad tag, bad Ethernet mask, bad network mask, value outside its mask, " +
		"unknown field, bad value, bad mask, missing prerequisite, field given twice, not permitted",
	5: "flow refused: no reason given, table full, bad table, overlaps another flow, not permitted, bad timeout, " +
		"bad command, bad flags, cannot synchronise, bad priority",
	6:            "bad group: already exists, invalid, weights unsupported, out of groups, out of buckets, chaining unsupported, watch unsupported, loop, no such group",
	12:           "bad meter: no reason given, already exists, invalid or missing, no such meter",
	14:           "bad property: unknown type, wrong length, bad value",
	errorMonitor: "monitor refused: no reason given, already exists, invalid, no such monitor, bad command, bad flags, bad table, bad output",
	errorBundle: "bundle failed: no reason given, not permitted, no such bundle, already exists, already closed, too many bundles, " +
		"bad control type, bad flags, wrong message length, inconsistent transaction ID, unsupported message, " +
		"conflicting messages, too many messages, a message failed, timed out, locked by another bundle",
}

func (e *SwitchError) Error() string {
	if e.Type == errorExperimenter {
		return fmt.Sprintf("extension error %d of vendor %#x; ovs-vswitchd's log names it", e.Code, e.Experimenter)
	}
	kind, list, known := strings.Cut(errorNames[e.Type], ": ")
	if codes := strings.Split(list, ", "); known && int(e.Code) < len(codes) {
		return kind + ": " + codes[e.Code]
	}
	return fmt.Sprintf("error of type %d with code %d; ovs-vswitchd's log names it", e.Type, e.Code)
}

// Is makes the refusal of an unknown request match ErrUnsupported.
func (e *SwitchError) Is(target error) bool {
	return target == ErrUnsupported && e.Type == errorBadRequest && e.Code >= 1 && e.Code <= 4
}

func decodeError(msg []byte) (*SwitchError, error) {
	if len(msg) < 12 {
		return nil, malformed("error")
	}
	e := &SwitchError{Type: be.Uint16(msg[8:]), Code: be.Uint16(msg[10:])}
	if e.Type == errorExperimenter && len(msg) >= 16 {
		e.Experimenter = be.Uint32(msg[12:])
	}
	return e, nil
}

// RejectedError says which mods of a Commit were refused. None was applied.
// Faults that show only at commit time, such as a missing group, come one at a
// time, so a Commit without the listed mods can be refused again.
type RejectedError struct {
	// Rejections has at least one element, in the order of Index.
	Rejections []Rejection
}

// Rejection is the refusal of mods[Index].
type Rejection struct {
	Index int
	Err   error
}

func (e *RejectedError) Error() string {
	if len(e.Rejections) == 0 {
		return "the switch refused the change"
	}
	first := e.Rejections[0]
	return fmt.Sprintf("the switch refused %d of the changes, first number %d: %v", len(e.Rejections), first.Index+1, first.Err)
}
