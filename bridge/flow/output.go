package flow

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Output sends the packet to a port, which may be a reserved one.
type Output struct {
	Port OFPort
	// MaxLen, unless 0, cuts the copy that is sent to so many bytes, at least 14.
	// Port must then be PortLocal or a number. To a patch port, the switch sends nothing.
	MaxLen uint32
}

// Normal switches the packet as a learning bridge would.
func Normal() Action { return Output{Port: PortNormal} }

func (a Output) encode(b []byte, _ int) ([]byte, error) {
	if a.MaxLen != 0 {
		return a.encodeTruncated(b)
	}
	b, raw := open(b, codeOutput, 16)
	be.PutUint32(raw[4:], uint32(a.Port.wide()))
	if a.Port.wide() == PortController {
		be.PutUint16(raw[8:], wholePacket)
	}
	return b, nil
}

func (a Output) format(b []byte, depth int) []byte {
	switch p := a.Port.wide(); {
	case a.MaxLen != 0:
		b = p.format(append(b, "output(port="...))
		return append(appendNumber(b, ",max_len=", a.MaxLen), ')')
	case p == PortController:
		return Controller{MaxLen: wholePacket}.format(b, depth)
	case p < PortIn:
		b = append(b, "output:"...)
	}
	return a.Port.format(b)
}

func parseOutput(arg string, _ scope) (Action, error) {
	port, err := parsePort(arg)
	if err == nil {
		return Output{Port: port}, nil
	}
	if strings.ContainsAny(arg, "=:") {
		return parseTruncated(arg)
	}
	if src, fieldErr := parseSubfield(arg); fieldErr == nil || strings.Contains(arg, "[") || unsupportedField(arg) != nil {
		return OutputField{src}, fieldErr
	}
	return nil, err
}

func decodeOutput(raw []byte, _ int) Action {
	port := OFPort(be.Uint32(raw[4:]))
	if port.wide() == PortController {
		return Controller{MaxLen: be.Uint16(raw[8:])}
	}
	return Output{Port: port}
}

const ethernetHeaderSize = 14

var errMaxLen = fmt.Errorf("output's max_len is less than an Ethernet header; give at least %d", ethernetHeaderSize)

func (a Output) encodeTruncated(b []byte) ([]byte, error) {
	port := a.Port.wide()
	switch {
	case a.MaxLen < ethernetHeaderSize:
		return b, errMaxLen
	case port >= firstReserved && port != PortIn && port != PortLocal:
		return b, fmt.Errorf("output to %s cannot have a max_len; use a port's number or LOCAL", port.format(nil))
	}
	b, raw := open(b, codeOutputTruncated, 16)
	be.PutUint16(raw[10:], uint16(port))
	be.PutUint32(raw[12:], a.MaxLen)
	return b, nil
}

func parseTruncated(arg string) (Action, error) {
	var a Output
	var hasPort, hasMaxLen bool
	err := eachTerm(arg, func(name, value string) (err error) {
		switch name {
		case "port":
			hasPort = true
			a.Port, err = parsePort(value)
			return err
		case "max_len":
			return setOnce(&a.MaxLen, &hasMaxLen, value)
		}
		return errUnknownOption
	})
	switch {
	case err != nil:
		return nil, err
	case !hasPort || !hasMaxLen:
		return nil, errors.New("write output:PORT, or output(port=PORT,max_len=BYTES)")
	case a.MaxLen == 0:
		return nil, errMaxLen
	}
	return a, nil
}

func decodeTruncated(raw []byte, _ int) Action {
	a := Output{Port: OFPort(be.Uint16(raw[10:])).wide(), MaxLen: be.Uint32(raw[12:])}
	if a.MaxLen == 0 {
		return nil
	}
	return encodable(a)
}

// OutputField sends the packet to the port whose number is in a field.
type OutputField struct{ Src Subfield }

func (a OutputField) encode(b []byte, _ int) ([]byte, error) {
	if err := a.Src.checkNarrow(); err != nil {
		return b, err
	}
	if hasVendor(a.Src.header()) {
		start := len(b)
		b = be.AppendUint16(begin(b, codeOutputField2, 10), a.Src.span())
		return seal(a.Src.appendHeader(be.AppendUint16(b, wholePacket)), start), nil
	}
	b, raw := open(b, codeOutputField, 24)
	be.PutUint16(raw[10:], a.Src.span())
	be.PutUint32(raw[12:], a.Src.header())
	be.PutUint16(raw[16:], wholePacket)
	return b, nil
}

func (s Subfield) checkNarrow() error {
	if s.valid() && s.width() > 64 {
		return fmt.Errorf("%s is too wide here; name at most 64 bits", s)
	}
	return s.check()
}

func (a OutputField) format(b []byte, _ int) []byte { return a.Src.format(append(b, "output:"...)) }

// decodeOutputField ignores max_len, as the switch does.
func decodeOutputField(raw []byte, _ int) Action {
	f := fieldOfHeader(be.Uint32(raw[12:]))
	if codeOf(raw) == codeOutputField2 {
		f, _ = cutHeader(raw[14:])
	}
	if src := f.spanned(be.Uint16(raw[10:])); src.valid() {
		return OutputField{src}
	}
	return nil
}

// Resubmit runs the packet through a table, and then goes on.
type Resubmit struct {
	// Port stands in for the ingress port during the lookup, unless it is 0.
	Port  OFPort
	Table Table
	// CT makes the lookup see the addresses, protocol and ports of the connection's
	// original direction. The match must prove that there is a valid connection.
	CT bool
}

func (a Resubmit) port() OFPort {
	if a.Port == 0 {
		return PortIn
	}
	return a.Port.wide()
}

func (a Resubmit) encode(b []byte, _ int) ([]byte, error) {
	if p := a.port(); p >= firstReserved && p < 0xffffff00 {
		return b, badPort(p)
	}
	c, table := codeResubmitTable, a.Table
	if a.CT {
		c = codeResubmitCT
	} else if table == SameTable {
		c, table = codeResubmit, 0
	}
	b, raw := open(b, c, 16)
	be.PutUint16(raw[10:], uint16(a.port()))
	raw[12] = byte(table)
	return b, nil
}

func (a Resubmit) format(b []byte, _ int) []byte {
	if a.Table == SameTable && !a.CT {
		return a.port().format(append(b, "resubmit:"...))
	}
	b = append(b, "resubmit("...)
	if a.port() != PortIn {
		b = a.port().format(b)
	}
	b = append(b, ',')
	if a.Table != SameTable {
		b = appendNumber(b, "", a.Table)
	}
	if a.CT {
		b = append(b, ",ct"...)
	}
	return append(b, ')')
}

func parseResubmit(arg string, _ scope) (_ Action, err error) {
	a := Resubmit{Table: SameTable}
	port, table, _ := strings.Cut(arg, ",")
	table, option, _ := strings.Cut(table, ",")
	option = strings.TrimSpace(option)
	a.CT = strings.EqualFold(option, "ct")
	if option != "" && !a.CT {
		return nil, errors.New("write resubmit(port,table) or resubmit(port,table,ct)")
	}
	port = strings.TrimSpace(port)
	if port != "" {
		a.Port, err = parsePort(port)
		if err == nil && a.Port == 0 {
			err = badPort(0)
		}
	}
	table = strings.TrimSpace(table)
	if table != "" && err == nil {
		err = setNumber(&a.Table, table)
	}
	return a, err
}

func decodeResubmit(raw []byte, _ int) Action {
	a := Resubmit{Port: OFPort(be.Uint16(raw[10:])).wide(), Table: Table(raw[12]), CT: codeOf(raw) == codeResubmitCT}
	if codeOf(raw) == codeResubmit {
		a.Table = SameTable
	}
	switch a.Port {
	case 0:
		return nil
	case PortIn:
		a.Port = 0
	}
	return a
}

// GotoTable goes on in a later table. It must be the last action.
type GotoTable struct{ Table Table }

// Goto returns GotoTable{t}.
func Goto(t Table) Action { return GotoTable{t} }

func (a GotoTable) encode(b []byte, _ int) ([]byte, error) {
	b, raw := open(b, instGoto, 8)
	raw[4] = byte(a.Table)
	return b, nil
}

func (a GotoTable) format(b []byte, _ int) []byte { return appendNumber(b, "goto_table:", a.Table) }

// Reason is why a packet is said to go to the controller.
type Reason uint8

// The reasons of a packet-in.
const (
	ReasonAction Reason = iota
	ReasonNoMatch
	ReasonInvalidTTL
	ReasonActionSet
	ReasonGroup
	ReasonPacketOut
)

var reasonNames = []string{"action", "no_match", "invalid_ttl", "action_set", "group", "packet_out"}

// swapped converts to and from the wire, where the usual reason is not the zero.
func (r Reason) swapped() Reason {
	if r < 2 {
		return r ^ 1
	}
	return r
}

const wholePacket = 0xffff

// Controller sends the packet to the OpenFlow connections with a controller ID.
type Controller struct {
	ID     uint16
	Reason Reason
	// MaxLen is how many bytes to send. Open vSwitch sends all, regardless.
	MaxLen uint16
	// UserData is bytes that come back with the packet.
	UserData string
	// Pause stops the pipeline until the controller resumes it.
	Pause bool
	// MeterID is a meter that limits the rate, or 0.
	MeterID uint32
}

// The properties of NXAST_CONTROLLER2.
const (
	propMaxLen = iota
	propControllerID
	propReason
	propUserData
	propPause
	propMeterID
)

func (a Controller) plain() bool { return a == Controller{MaxLen: a.MaxLen} }

func (a Controller) encode(b []byte, _ int) ([]byte, error) {
	switch {
	case int(a.Reason) >= len(reasonNames):
		return b, fmt.Errorf("controller reason %d is unknown; use one of the Reason constants", a.Reason)
	case a.plain():
		b, raw := open(b, codeOutput, 16)
		be.PutUint32(raw[4:], uint32(PortController))
		be.PutUint16(raw[8:], a.MaxLen)
		return b, nil
	case a.UserData == "" && !a.Pause && a.MeterID == 0:
		b, raw := open(b, codeController, 16)
		be.PutUint16(raw[10:], a.MaxLen)
		be.PutUint16(raw[12:], a.ID)
		raw[14] = byte(a.Reason.swapped())
		return b, nil
	}
	start := len(b)
	b = begin(b, codeController2, 16)
	property := func(kind, size int, n uint32) {
		b = be.AppendUint32(b, uint32(kind<<16|(4+size)))
		b = pad(appendValue(b, Uint(uint64(n)), size), start)
	}
	if a.MaxLen != wholePacket {
		property(propMaxLen, 4, uint32(a.MaxLen)<<16) // the switch counts a 16-bit property's padding in its length
	}
	if a.ID != 0 {
		property(propControllerID, 4, uint32(a.ID)<<16)
	}
	if a.Reason != ReasonAction {
		property(propReason, 1, uint32(a.Reason.swapped()))
	}
	if a.UserData != "" {
		b = be.AppendUint32(b, uint32(propUserData<<16|(4+len(a.UserData))))
		b = pad(append(b, a.UserData...), start)
	}
	if a.Pause {
		property(propPause, 0, 0)
	}
	if a.MeterID != 0 {
		property(propMeterID, 4, a.MeterID)
	}
	return finish(b, start)
}

func (a Controller) format(b []byte, _ int) []byte {
	if a.plain() {
		return appendNumber(b, "CONTROLLER:", a.MaxLen)
	}
	b = append(b, "controller("...)
	if a.Reason != ReasonAction {
		b = append(appendName(append(b, "reason="...), reasonNames, a.Reason), ',')
	}
	if a.MaxLen != wholePacket {
		b = append(appendNumber(b, "max_len=", a.MaxLen), ',')
	}
	b = appendOption(b, "id=", a.ID)
	if a.UserData != "" {
		b = append(appendBytes(append(b, "userdata="...), []byte(a.UserData), '.'), ',')
	}
	b = appendOption(appendFlag(b, "pause", a.Pause), "meter_id=", a.MeterID)
	return append(trimComma(b), ')')
}

var errUnknownOption = errors.New("unknown option; docs/reference/flows.md lists them")

func parseController(arg string, _ scope) (Action, error) {
	a := Controller{MaxLen: wholePacket}
	if arg != "" && arg[0] >= '0' && arg[0] <= '9' {
		err := setNumber(&a.MaxLen, arg)
		return a, err
	}
	err := eachTerm(arg, func(name, value string) (err error) {
		switch name {
		case "max_len":
			return setNumber(&a.MaxLen, value)
		case "id":
			return setNumber(&a.ID, value)
		case "meter_id":
			return setNumber(&a.MeterID, value)
		case "reason":
			return setName(&a.Reason, reasonNames, value)
		case "pause":
			return setFlag(&a.Pause, value)
		case "userdata":
			a.UserData, err = parseBytes(value)
			return err
		}
		return errUnknownOption
	})
	return a, err
}

func decodeController(raw []byte, _ int) Action {
	if int(raw[14]) >= len(reasonNames) {
		return nil
	}
	return Controller{MaxLen: be.Uint16(raw[10:]), ID: be.Uint16(raw[12:]), Reason: Reason(raw[14]).swapped()}
}

func decodeController2(raw []byte, _ int) Action {
	a := Controller{MaxLen: wholePacket}
	for rest := raw[16:]; len(rest) > 0; {
		n := int(be.Uint16(rest[2:]))
		if n < 4 || n > len(rest) {
			return nil
		}
		switch kind, body := be.Uint16(rest), rest[4:n]; {
		case kind == propMaxLen && len(body) >= 2:
			a.MaxLen = be.Uint16(body)
		case kind == propControllerID && len(body) >= 2:
			a.ID = be.Uint16(body)
		case kind == propReason && len(body) == 1 && int(body[0]) < len(reasonNames):
			a.Reason = Reason(body[0]).swapped()
		case kind == propUserData:
			a.UserData = string(body)
		case kind == propPause:
			a.Pause = true
		case kind == propMeterID && len(body) == 4:
			a.MeterID = be.Uint32(body)
		default:
			return nil
		}
		rest = rest[(n+7)&^7:]
	}
	return a
}

// appendOption appends "label n," unless n is 0.
func appendOption[T unsigned](b []byte, label string, n T) []byte {
	if n == 0 {
		return b
	}
	return append(appendNumber(b, label, n), ',')
}

func appendFlag(b []byte, name string, set bool) []byte {
	if !set {
		return b
	}
	return append(append(b, name...), ',')
}

func setFlag(dst *bool, value string) error {
	if value != "" {
		return errors.New("a flag takes no value; give it alone or leave it out")
	}
	*dst = true
	return nil
}

func appendName[T unsigned](b []byte, names []string, n T) []byte {
	if int(n) >= len(names) {
		return appendNumber(b, "", n)
	}
	return append(b, names[n]...)
}

func setName[T unsigned](dst *T, names []string, s string) error {
	i := slices.Index(names, strings.ToLower(s))
	if i < 0 {
		return fmt.Errorf("%q is unknown; use %s", clip(s), strings.Join(names, ", "))
	}
	*dst = T(i)
	return nil
}

// parseEnqueue returns what ovs-ofctl sends for enqueue, which only OpenFlow 1.0 has.
func parseEnqueue(arg string) (Actions, error) {
	parts := strings.FieldsFunc(arg, func(r rune) bool { return r == ':' || r == ',' || r == 'q' || r == ' ' })
	if len(parts) != 2 {
		return nil, errors.New("write enqueue(port,queue)")
	}
	port, portErr := parsePort(parts[0])
	queue, queueErr := parseNumber[uint32](parts[1])
	return Actions{newSetQueue(queue), Output{Port: port}, PopQueue{}}, errors.Join(portErr, queueErr)
}
