package flow

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
)

// Learn adds a flow that is built from the packet.
type Learn struct {
	Table    Table
	Priority uint16
	// Cookie is that of the learned flows.
	Cookie                   Cookie
	IdleTimeout, HardTimeout uint16
	// FinIdleTimeout and FinHardTimeout apply once a TCP FIN or RST is seen.
	FinIdleTimeout, FinHardTimeout uint16
	// DeleteLearned removes the learned flows with the last flow that learns them.
	DeleteLearned   bool
	SendFlowRemoved bool
	// Limit, unless 0, caps the flows in Table that have Cookie.
	Limit uint32
	// Result, if set, is one bit that is told whether the flow was learned.
	Result Subfield
	Specs  []LearnSpec
}

// LearnKind says what a LearnSpec adds to the learned flow.
type LearnKind uint8

// The parts of a learned flow.
const (
	LearnMatch  LearnKind = iota // match Dst
	LearnLoad                    // write to Dst
	LearnOutput                  // output to the port in Src
)

// LearnSpec is one condition or action of a learned flow. Its value is that of
// Src in the packet being learned from or, if Src is not set, Value.
type LearnSpec struct {
	Kind     LearnKind
	Src, Dst Subfield
	Value    Value
}

const (
	learnImmediate = 1 << 13
	learnKindShift = 11
	learnResult    = 4
)

func (s LearnSpec) immediate() bool { return s.Src == Subfield{} }

func (s LearnSpec) check() error {
	switch {
	case s.Kind > LearnOutput:
		return errors.New("unknown kind; use one of the LearnKind constants")
	case !s.immediate() && !s.Value.isZero(), s.Kind == LearnOutput && s.Dst != Subfield{}:
		return errors.New("give either Src or Value, and for an output only Src")
	case s.Kind == LearnOutput:
		return s.Src.check()
	case !s.immediate():
		return checkCopy(s.Src, s.Dst)
	case s.Dst.valid() && !s.Value.within(ones(s.Dst.width())):
		return fmt.Errorf("the value does not fit the %d bits of %s", s.Dst.width(), s.Dst)
	}
	return s.Dst.check()
}

func (a Learn) encode(b []byte, _ int) ([]byte, error) {
	start, hasResult := len(b), a.Result != Subfield{}
	c, size := codeLearn, 32
	if a.Limit != 0 || hasResult {
		c, size = codeLearn2, 40
	}
	b, raw := open(b, c, size)
	be.PutUint16(raw[10:], a.IdleTimeout)
	be.PutUint16(raw[12:], a.HardTimeout)
	be.PutUint16(raw[14:], a.Priority)
	be.PutUint64(raw[16:], uint64(a.Cookie))
	be.PutUint16(raw[24:], flagBits(a.SendFlowRemoved, a.DeleteLearned, hasResult))
	raw[26] = byte(a.Table)
	be.PutUint16(raw[28:], a.FinIdleTimeout)
	be.PutUint16(raw[30:], a.FinHardTimeout)
	if c == codeLearn2 {
		be.PutUint32(raw[32:], a.Limit)
		be.PutUint16(raw[36:], uint16(a.Result.Offset))
	}
	if hasResult {
		if !a.Result.valid() || a.Result.width() != 1 {
			return b, fmt.Errorf("learn cannot put its result in %s; name one bit", a.Result)
		}
		b = a.Result.appendHeader(b)
	}
	for _, s := range a.Specs {
		if err := cmp.Or(s.check(), s.Src.checkNoVendor(), s.Dst.checkNoVendor()); err != nil {
			return b, fmt.Errorf("learn: %s: %w", s.format(nil), err)
		}
		kind := uint16(s.Kind) << learnKindShift
		if s.immediate() {
			n := s.Dst.width()
			b = appendValue(be.AppendUint16(b, learnImmediate|kind|uint16(n)), s.Value, int(n+15)/16*2)
		} else {
			b = appendLearnField(be.AppendUint16(b, kind|uint16(s.Src.width())), s.Src)
		}
		if s.Kind != LearnOutput {
			b = appendLearnField(b, s.Dst)
		}
	}
	return finish(b, start)
}

func appendLearnField(b []byte, s Subfield) []byte {
	return be.AppendUint16(be.AppendUint32(b, s.header()), uint16(s.Offset))
}

func readLearnField(data []byte, width uint16) Subfield {
	return subfieldAt(fieldOfHeader(be.Uint32(data)), data[4:], width)
}

func (a Learn) format(b []byte, _ int) []byte {
	b = append(appendNumber(b, "learn(table=", a.Table), ',')
	b = appendOption(appendOption(b, "idle_timeout=", a.IdleTimeout), "hard_timeout=", a.HardTimeout)
	b = appendOption(appendOption(b, "fin_idle_timeout=", a.FinIdleTimeout), "fin_hard_timeout=", a.FinHardTimeout)
	if a.Priority != DefaultPriority {
		b = append(appendNumber(b, "priority=", a.Priority), ',')
	}
	b = appendFlag(appendFlag(b, "send_flow_rem", a.SendFlowRemoved), "delete_learned", a.DeleteLearned)
	if a.Cookie != 0 {
		b = append(appendHex(append(b, "cookie="...), uint64(a.Cookie)), ',')
	}
	b = appendOption(b, "limit=", a.Limit)
	if a.Result != (Subfield{}) {
		b = append(a.Result.format(append(b, "result_dst="...)), ',')
	}
	for _, s := range a.Specs {
		b = append(s.format(b), ',')
	}
	return append(trimComma(b), ')')
}

func (s LearnSpec) format(b []byte) []byte {
	switch f := s.Dst.Field; {
	case s.Kind == LearnOutput:
		return s.Src.format(append(b, "output:"...))
	case s.Kind == LearnLoad && s.immediate():
		return s.Dst.format(append(appendWideHex(append(b, "load:"...), s.Value), "->"...))
	case s.Kind == LearnLoad:
		return s.Dst.format(append(s.Src.format(append(b, "load:"...)), "->"...))
	case s.Src == s.Dst:
		return s.Dst.format(b)
	case !s.immediate():
		return s.Src.format(append(s.Dst.format(b), '='))
	case s.Dst.valid() && s.Dst.width() == uint(fields[f].bits):
		// ovs-ofctl wants the value of a whole field in that field's syntax.
		b = append(append(b, f.String()...), '=')
		if fields[f].syntax >= asTCPFlags {
			return appendWideHex(b, s.Value)
		}
		return appendField(b, f, s.Value, fields[f].exact)
	}
	return appendWideHex(append(s.Dst.format(b), '='), s.Value)
}

func parseLearn(arg string, _ scope) (Action, error) {
	a := Learn{Table: 1, Priority: DefaultPriority}
	err := eachTerm(arg, func(name, value string) (err error) {
		switch name {
		case "table":
			return setNumber(&a.Table, value)
		case "priority":
			return setNumber(&a.Priority, value)
		case "cookie":
			return setNumber(&a.Cookie, value)
		case "idle_timeout":
			return setNumber(&a.IdleTimeout, value)
		case "hard_timeout":
			return setNumber(&a.HardTimeout, value)
		case "fin_idle_timeout":
			return setNumber(&a.FinIdleTimeout, value)
		case "fin_hard_timeout":
			return setNumber(&a.FinHardTimeout, value)
		case "limit":
			return setNumber(&a.Limit, value)
		case "delete_learned":
			return setFlag(&a.DeleteLearned, value)
		case "send_flow_rem":
			return setFlag(&a.SendFlowRemoved, value)
		case "result_dst":
			a.Result, err = parseSubfield(value)
			return err
		}
		spec, err := parseLearnSpec(name, value)
		a.Specs = append(a.Specs, spec)
		return err
	})
	return a, err
}

func parseLearnSpec(dst, src string) (s LearnSpec, err error) {
	switch dst {
	case "output":
		s.Kind = LearnOutput
		s.Src, err = parseSubfield(src)
		return s, err
	case "load":
		s.Kind = LearnLoad
		src, dst, err = cutArrow(src)
		if err != nil {
			return s, err
		}
	}
	s.Dst, err = parseSubfield(dst)
	if err != nil {
		return s, err
	}
	if src == "" && s.Kind == LearnMatch {
		s.Src = s.Dst
		return s, nil
	}
	name, _, _ := strings.Cut(src, "[")
	if _, isField := lookupField(name); isField || unsupportedField(name) != nil {
		s.Src, err = parseSubfield(src)
		return s, err
	}
	s.Value, err = parseWide(src)
	if err == nil || s.Dst != s.Dst.Field.All() {
		return s, err
	}
	c, err := parseField(s.Dst.Field, src)
	s.Value = c.value
	if err == nil && !ones(s.Dst.width()).and(fields[c.field].exact).within(c.mask) {
		err = errors.New("learn takes no mask; name a range of bits")
	}
	return s, err
}

func decodeLearn(raw []byte, _ int) Action {
	flags, rest := be.Uint16(raw[24:]), raw[32:]
	a := Learn{
		IdleTimeout: be.Uint16(raw[10:]), HardTimeout: be.Uint16(raw[12:]), Priority: be.Uint16(raw[14:]),
		Cookie: Cookie(be.Uint64(raw[16:])), SendFlowRemoved: flags&1 != 0, DeleteLearned: flags&2 != 0,
		Table: Table(raw[26]), FinIdleTimeout: be.Uint16(raw[28:]), FinHardTimeout: be.Uint16(raw[30:]),
	}
	if codeOf(raw) == codeLearn2 {
		a.Limit, rest = be.Uint32(raw[32:]), raw[40:]
		if flags&learnResult != 0 && len(rest) > 0 {
			var f Field
			f, rest = cutHeader(rest)
			if f == 0 {
				return nil
			}
			a.Result = subfieldAt(f, raw[36:], 1)
			flags &^= learnResult
		}
	}
	if flags >= learnResult {
		return nil
	}
	for len(rest) >= 2 && be.Uint16(rest) != 0 {
		var s LearnSpec
		s, rest = cutLearnSpec(rest)
		if rest == nil {
			return nil
		}
		a.Specs = append(a.Specs, s)
	}
	return encodable(a)
}

// cutLearnSpec decodes the first spec in data. rest is nil if it is malformed.
func cutLearnSpec(data []byte) (s LearnSpec, rest []byte) {
	header := be.Uint16(data)
	width := header & (1<<learnKindShift - 1)
	s.Kind = LearnKind(header >> learnKindShift & 3)
	srcSize, dstSize := 6, 6
	if header&learnImmediate != 0 {
		srcSize = int(width+15) / 16 * 2
	}
	if s.Kind == LearnOutput {
		dstSize = 0
	}
	data = data[2:]
	if header >= 2*learnImmediate || width > 128 || len(data) < srcSize+dstSize {
		return s, nil
	}
	if header&learnImmediate != 0 {
		s.Value = readValue(data[:srcSize])
	} else {
		s.Src = readLearnField(data, width)
	}
	data = data[srcSize:]
	if dstSize > 0 {
		s.Dst = readLearnField(data, width)
	}
	return s, data[dstSize:]
}
