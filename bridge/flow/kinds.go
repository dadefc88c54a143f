package flow

import (
	"errors"
	"strings"
)

const (
	codeOutput     code = 0
	codeSetMPLSTTL code = 15
	codeDecMPLSTTL code = 16
	codePushVLAN   code = 17
	codePopVLAN    code = 18
	codePushMPLS   code = 19
	codePopMPLS    code = 20
	codeSetQueue   code = 21
	codeGroup      code = 22
	codeSetTTL     code = 23
	codeDecTTL     code = 24
	codeSetField   code = 25

	codeResubmit        = nx | 1
	codePopQueue        = nx | 5
	codeMove            = nx | 6
	codeLoad            = nx | 7
	codeNote            = nx | 8
	codeMultipath       = nx | 10
	codeBundle          = nx | 12
	codeBundleLoad      = nx | 13
	codeResubmitTable   = nx | 14
	codeOutputField     = nx | 15
	codeLearn           = nx | 16
	codeExit            = nx | 17
	codeController      = nx | 20
	codePush            = nx | 27
	codePop             = nx | 28
	codeSample          = nx | 29
	codeOutputField2    = nx | 32
	codeLoad2           = nx | 33
	codeConjunction     = nx | 34
	codeCT              = nx | 35
	codeNAT             = nx | 36
	codeController2     = nx | 37
	codeSample2         = nx | 38
	codeOutputTruncated = nx | 39
	codeSample3         = nx | 41
	codeClone           = nx | 42
	codeCTClear         = nx | 43
	codeResubmitCT      = nx | 44
	codeLearn2          = nx | 45
	codeEncap           = nx | 46
	codeDecap           = nx | 47
	codeDecNSHTTL       = nx | 48
	codeCheckLarger     = nx | 49
	codeDeleteField     = nx | 50
)

// kind ties an action's names to its parser, and its wire code to its decoder.
// A row may have either half alone.
type kind struct {
	names string
	parse parser
	code  code
	// size is the length on the wire, or if negative, the least length.
	size int
	// decode returns nil for an action that the structs cannot express.
	decode func(raw []byte, depth int) Action
}

// parser reads an action's argument. It returns nil for "do nothing".
type parser func(arg string, s scope) (Action, error)

// scope is what the meaning of an action's text can depend on.
type scope struct {
	facts
	hasMatch bool
	depth    int
}

var (
	kindsByName = map[string]*kind{}
	kindsByCode = map[code]*kind{}
)

// The table is built in init because nested actions refer back to it.
func init() {
	kinds := []kind{
		{"output", parseOutput, codeOutput, 16, decodeOutput},
		{"", nil, codeOutputField, 24, decodeOutputField},
		{"", nil, codeOutputField2, 24, decodeOutputField},
		{"", nil, codeOutputTruncated, 16, decodeTruncated},
		{"controller", parseController, codeController, 16, decodeController},
		{"", nil, codeController2, -16, decodeController2},
		{"resubmit", parseResubmit, codeResubmit, 16, decodeResubmit},
		{"", nil, codeResubmitTable, 16, decodeResubmit},
		{"", nil, codeResubmitCT, 16, decodeResubmit},
		{"set_field", parseSetField, codeSetField, -8, decodeSetField},
		{"load", parseLoad, codeLoad, 24, decodeLoad},
		{"", nil, codeLoad2, -16, decodeSetField},
		{"mod_nw_ttl set_nw_ttl", setter(FieldTTL), codeSetTTL, 8, decodeSetTTL(FieldTTL)},
		{"move", parseMove, codeMove, -24, decodeMove},
		{"push", parsePush, codePush, 24, decodeStack},
		{"pop", parsePop, codePop, 24, decodeStack},
		{"push_vlan", parsePushVLAN, codePushVLAN, 8, decodePushVLAN},
		{"pop_vlan strip_vlan", bare(PopVLAN{}), codePopVLAN, 8, always(PopVLAN{})},
		{"dec_ttl", parseDecTTL, codeDecTTL, 8, always(DecTTL{})},
		{"ct", parseCT, codeCT, -24, decodeCT},
		{"nat", parseNAT, codeNAT, -16, decodeNAT},
		{"ct_clear", bare(CTClear{}), codeCTClear, 16, always(CTClear{})},
		{"learn", parseLearn, codeLearn, -32, decodeLearn},
		{"", nil, codeLearn2, -40, decodeLearn},
		{"conjunction", parseConjunction, codeConjunction, 16, decodeConjunction},
		{"group", numbered(newGroup), codeGroup, 8, decodeNumbered(newGroup)},
		{"set_queue", numbered(newSetQueue), codeSetQueue, 8, decodeNumbered(newSetQueue)},
		{"pop_queue", bare(PopQueue{}), codePopQueue, 16, always(PopQueue{})},
		{"clone", parseClone, codeClone, -16, decodeClone},
		{"note", parseNote, codeNote, -16, decodeNote},
		{"multipath", parseMultipath, codeMultipath, 32, decodeMultipath},
		{"push_mpls", parsePushMPLS, codePushMPLS, 8, decodePushMPLS},
		{"pop_mpls", numbered(newPopMPLS), codePopMPLS, 8, decodePopMPLS},
		{"set_mpls_ttl", setter(FieldMPLSTTL), codeSetMPLSTTL, 8, decodeSetTTL(FieldMPLSTTL)},
		{"dec_mpls_ttl", bare(DecMPLSTTL{}), codeDecMPLSTTL, 8, always(DecMPLSTTL{})},
		{"encap", parseEncap, codeEncap, -16, decodeEncap},
		{"decap", parseDecap, codeDecap, 16, decodeDecap},
		{"dec_nsh_ttl", bare(DecNSHTTL{}), codeDecNSHTTL, 16, always(DecNSHTTL{})},
		{"sample", parseSample, codeSample, 24, decodeSample},
		{"", nil, codeSample2, 32, decodeSample},
		{"", nil, codeSample3, 32, decodeSample},
		{checkLargerName, parseCheckLarger, codeCheckLarger, 24, decodeCheckLarger},
		{"bundle", parseBundle, codeBundle, -32, decodeBundle},
		{"bundle_load", parseBundleLoad, codeBundleLoad, -32, decodeBundle},
		{"delete_field", parseDeleteField, codeDeleteField, 24, decodeDeleteField},
		{"exit", bare(Exit{}), codeExit, 16, always(Exit{})},
		{names: "clear_actions", parse: bare(ClearActions{})},
		{names: "write_actions", parse: parseWriteActions},
		{names: "set_mpls_label", parse: setter(FieldMPLSLabel)},
		{names: "set_mpls_tc", parse: setter(FieldMPLSTC)},
		{names: "goto_table", parse: numbered(Goto)},
		{names: "meter", parse: numbered(func(id uint32) Action { return Meter{id} })},
		{names: "write_metadata", parse: parseWriteMetadata},
		{names: "mod_dl_src", parse: setter(FieldEthSrc)},
		{names: "mod_dl_dst", parse: setter(FieldEthDst)},
		{names: "mod_nw_src", parse: setter(FieldIPv4Src)},
		{names: "mod_nw_dst", parse: setter(FieldIPv4Dst)},
		{names: "mod_nw_tos", parse: setter(FieldTOS)},
		{names: "mod_nw_ecn", parse: setter(FieldECN)},
		{names: "mod_tp_src", parse: transportSetter(FieldTCPSrc)},
		{names: "mod_tp_dst", parse: transportSetter(FieldTCPDst)},
		{names: "mod_vlan_vid set_vlan_vid", parse: numbered(SetVLAN)},
		{names: "mod_vlan_pcp set_vlan_pcp", parse: setter(FieldVLANPCP)},
		{names: "set_tunnel set_tunnel64", parse: setter(FieldTunnelID)},
	}
	for i := range kinds {
		k := &kinds[i]
		for name := range strings.FieldsSeq(k.names) {
			kindsByName[name] = k
		}
		if k.decode != nil {
			kindsByCode[k.code] = k
		}
	}
}

func bare(a Action) parser {
	return func(arg string, _ scope) (Action, error) {
		if arg != "" {
			return nil, errors.New("this action takes no argument")
		}
		return a, nil
	}
}

func always(a Action) func([]byte, int) Action { return func([]byte, int) Action { return a } }

func numbered[T unsigned](build func(T) Action) parser {
	return func(arg string, _ scope) (Action, error) {
		n, err := parseNumber[T](arg)
		return build(n), err
	}
}

func decodeNumbered(build func(uint32) Action) func([]byte, int) Action {
	return func(raw []byte, _ int) Action { return build(be.Uint32(raw[4:])) }
}

func parseActions(text string, s scope) (Actions, error) {
	if s.depth > maxDepth {
		return nil, errTooDeep
	}
	var room [8]Action
	out, drop := Actions(room[:0]), false
	for text = skipSeparators(text); text != ""; {
		t, rest, err := nextTerm(text)
		if err != nil {
			return nil, err
		}
		text = rest
		name := strings.ToLower(t.name)
		if name == "drop" && t.value == "" {
			drop = true
			continue
		}
		if name == "enqueue" {
			queued, err := parseEnqueue(t.value)
			if err != nil {
				return nil, t.blame(err)
			}
			out = append(out, queued...)
			continue
		}
		if (name == "mod_vlan_vid" || name == "mod_vlan_pcp") && !s.tagged() {
			if !s.hasMatch {
				return nil, t.blame(errNeedsMatch)
			}
			out = append(out, PushVLAN{})
			s.facts = s.after(PushVLAN{})
		}
		act, err := parseAction(name, t, s)
		switch {
		case errors.Is(err, errTooDeep):
			return nil, errTooDeep
		case err != nil:
			return nil, t.blame(err)
		case act != nil:
			out, s.facts = append(out, act), s.after(act)
		}
	}
	if drop && len(out) > 0 {
		return nil, errors.New(`"drop" must be the only action; remove it or the others`)
	}
	return append(Actions(nil), out...), nil
}

var errNeedsMatch = errors.New("its meaning depends on the match; parse the whole flow, or use set_field")

func parseAction(name string, t term, s scope) (Action, error) {
	if k := kindsByName[name]; k != nil {
		return k.parse(t.value, s)
	}
	if port, err := parsePort(t.text); err == nil {
		return Output{Port: port}, nil
	}
	return nil, unknownAction(t)
}
