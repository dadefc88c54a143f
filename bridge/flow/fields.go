package flow

// The fields of a packet and of its metadata. A field keeps its number in later
// releases, but the numbers have no meaning: for register n, use [RegField].
const (
	// The order is that in which the switch dumps a match. A further field takes
	// the next free number, and gets its place in orderFields.

	FieldDPHash Field = iota + 1
	FieldRecircID
	FieldConjID
	FieldInPort
	FieldEthSrc
	FieldEthDst
	FieldEthType
	FieldVLANID
	FieldVLANPCP
	FieldIPv4Src
	FieldIPv4Dst
	FieldIPv6Src
	FieldIPv6Dst
	FieldIPFrag
	FieldDSCP
	FieldECN
	FieldTTL
	FieldIPv6Label
	FieldIPProto
	FieldTCPSrc
	FieldTCPDst
	FieldTCPFlags
	FieldUDPSrc
	FieldUDPDst
	FieldSCTPSrc
	FieldSCTPDst
	FieldICMPType
	FieldICMPCode
	FieldICMPv6Type
	FieldICMPv6Code
	FieldNDTarget
	FieldNDSLL
	FieldNDTLL
	FieldARPOp
	FieldARPSPA
	FieldARPTPA
	FieldARPSHA
	FieldARPTHA
	FieldTunnelID
	FieldTunnelFlags
	FieldTunnelSrc
	FieldTunnelDst
	FieldTunnelIPv6Src
	FieldTunnelIPv6Dst
	FieldTunnelGBPID
	FieldTunnelGBPFlags
	FieldReg0
	FieldReg1
	FieldReg2
	FieldReg3
	FieldReg4
	FieldReg5
	FieldReg6
	FieldReg7
	FieldReg8
	FieldReg9
	FieldReg10
	FieldReg11
	FieldReg12
	FieldReg13
	FieldReg14
	FieldReg15
	FieldPacketMark
	FieldCTState
	FieldCTZone
	FieldCTMark
	FieldCTLabel
	FieldCTIPv4Src
	FieldCTIPv6Src
	FieldCTIPv4Dst
	FieldCTIPv6Dst
	FieldCTProto
	FieldCTSrcPort
	FieldCTDstPort
	FieldMetadata

	// These are other views of the fields above. A match folds them into those.

	FieldInPort16
	FieldVLANTCI
	FieldTOS
	FieldXReg0
	FieldXReg1
	FieldXReg2
	FieldXReg3
	FieldXReg4
	FieldXReg5
	FieldXReg6
	FieldXReg7
	FieldXXReg0
	FieldXXReg1
	FieldXXReg2
	FieldXXReg3

	// These are fields in their own right, as the first ones are.

	FieldPacketType
	FieldActionSetOutput
	FieldMPLSTC
	FieldMPLSBottom
	FieldMPLSTTL
	FieldMPLSLabel
	FieldERSPANIndex
	FieldERSPANVersion
	FieldERSPANDirection
	FieldERSPANHardwareID
	FieldNSHFlags
	FieldNSHTTL
	FieldNSHMDType
	FieldNSHNextProto
	FieldNSHSPI
	FieldNSHSI
	FieldNSHC1
	FieldNSHC2
	FieldNSHC3
	FieldNSHC4
	// fieldTunnelMetadata0 is the first of several; see TunnelMetadataField.
	fieldTunnelMetadata0

	numFields         = fieldTunnelMetadata0 + TunnelMetadataFields
	fieldOpaque Field = 255
)

func (f Field) isView() bool { return f >= FieldInPort16 && f <= FieldXXReg3 }

// The switch dumps the fields of a match in a fixed order. rankOf is a field's
// place in it, from 1, and fieldAt is the reverse. Views have no place.
var (
	rankOf  [numFields]uint8
	fieldAt [128]Field
)

func orderFields() {
	var rank uint8
	for _, run := range [][2]Field{
		{FieldPacketType, FieldPacketType},
		{FieldDPHash, FieldInPort},
		{FieldActionSetOutput, FieldActionSetOutput},
		{FieldEthSrc, FieldVLANPCP},
		{FieldMPLSTC, FieldMPLSLabel},
		{FieldIPv4Src, FieldTunnelGBPFlags},
		{fieldTunnelMetadata0, numFields - 1},
		{FieldERSPANIndex, FieldNSHC4},
		{FieldReg0, FieldMetadata},
	} {
		for f := run[0]; f <= run[1]; f++ {
			rank++
			rankOf[f], fieldAt[rank] = rank, f
		}
	}
}

// fields holds all that the parser, the printer and the codec know of each field.
var fields = [numFields]fieldInfo{
	FieldDPHash:         {name: "dp_hash", size: 4, bits: 32, syntax: asHex, flags: maskable, nxm: nxm1(35), nxmName: "NXM_NX_DP_HASH"},
	FieldRecircID:       {name: "recirc_id", size: 4, bits: 32, syntax: asDecimal, nxm: nxm1(36), nxmName: "NXM_NX_RECIRC_ID"},
	FieldConjID:         {name: "conj_id", size: 4, bits: 32, syntax: asDecimal, nxm: nxm1(37), nxmName: "NXM_NX_CONJ_ID"},
	FieldInPort:         {name: "in_port_oxm", size: 4, bits: 32, syntax: asPort, flags: writable, oxm: oxm(0), oxmName: "OXM_OF_IN_PORT"},
	FieldEthSrc:         {name: "eth_src", alias: "dl_src", size: 6, bits: 48, syntax: asMAC, flags: maskable | writable, needs: needEthernet, oxm: oxm(4), oxmName: "OXM_OF_ETH_SRC", nxm: nxm0(2), nxmName: "NXM_OF_ETH_SRC"},
	FieldEthDst:         {name: "eth_dst", alias: "dl_dst", size: 6, bits: 48, syntax: asMAC, flags: maskable | writable, needs: needEthernet, oxm: oxm(3), oxmName: "OXM_OF_ETH_DST", nxm: nxm0(1), nxmName: "NXM_OF_ETH_DST"},
	FieldEthType:        {name: "eth_type", alias: "dl_type", size: 2, bits: 16, syntax: asHex, needs: needEthernet, oxm: oxm(5), oxmName: "OXM_OF_ETH_TYPE", nxm: nxm0(3), nxmName: "NXM_OF_ETH_TYPE"},
	FieldVLANID:         {name: "vlan_vid", size: 2, bits: 12, syntax: asDecimal, flags: maskable | writable, needs: needEthernet, oxm: oxm(6), oxmName: "OXM_OF_VLAN_VID"},
	FieldVLANPCP:        {name: "vlan_pcp", alias: "dl_vlan_pcp", size: 1, bits: 3, syntax: asDecimal, flags: writable, needs: needTag, oxm: oxm(7), oxmName: "OXM_OF_VLAN_PCP"},
	FieldIPv4Src:        {name: "ip_src", alias: "nw_src", size: 4, bits: 32, syntax: asIPv4, flags: maskable | writable, needs: needIPv4, oxm: oxm(11), oxmName: "OXM_OF_IPV4_SRC", nxm: nxm0(7), nxmName: "NXM_OF_IP_SRC"},
	FieldIPv4Dst:        {name: "ip_dst", alias: "nw_dst", size: 4, bits: 32, syntax: asIPv4, flags: maskable | writable, needs: needIPv4, oxm: oxm(12), oxmName: "OXM_OF_IPV4_DST", nxm: nxm0(8), nxmName: "NXM_OF_IP_DST"},
	FieldIPv6Src:        {name: "ipv6_src", size: 16, bits: 128, syntax: asIPv6, flags: maskable | writable, needs: needIPv6, oxm: oxm(26), oxmName: "OXM_OF_IPV6_SRC", nxm: nxm1(19), nxmName: "NXM_NX_IPV6_SRC"},
	FieldIPv6Dst:        {name: "ipv6_dst", size: 16, bits: 128, syntax: asIPv6, flags: maskable | writable, needs: needIPv6, oxm: oxm(27), oxmName: "OXM_OF_IPV6_DST", nxm: nxm1(20), nxmName: "NXM_NX_IPV6_DST"},
	FieldIPFrag:         {name: "ip_frag", alias: "nw_frag", size: 1, bits: 2, syntax: asFrag, flags: maskable, needs: needIP, nxm: nxm1(26), nxmName: "NXM_NX_IP_FRAG"},
	FieldDSCP:           {name: "ip_dscp", size: 1, bits: 6, syntax: asDecimal, flags: writable, needs: needIP, oxm: oxm(8), oxmName: "OXM_OF_IP_DSCP"},
	FieldECN:            {name: "ip_ecn", alias: "nw_ecn", size: 1, bits: 2, syntax: asDecimal, flags: writable, needs: needIP, oxm: oxm(9), oxmName: "OXM_OF_IP_ECN", nxm: nxm1(28), nxmName: "NXM_NX_IP_ECN"},
	FieldTTL:            {name: "nw_ttl", size: 1, bits: 8, syntax: asDecimal, flags: writable, needs: needIP, nxm: nxm1(29), nxmName: "NXM_NX_IP_TTL"},
	FieldIPv6Label:      {name: "ipv6_label", size: 4, bits: 20, syntax: asHex, flags: maskable | writable, needs: needIPv6, oxm: oxm(28), oxmName: "OXM_OF_IPV6_FLABEL", nxm: nxm1(27), nxmName: "NXM_NX_IPV6_LABEL"},
	FieldIPProto:        {name: "ip_proto", alias: "nw_proto", size: 1, bits: 8, syntax: asDecimal, needs: needIP, oxm: oxm(10), oxmName: "OXM_OF_IP_PROTO", nxm: nxm0(6), nxmName: "NXM_OF_IP_PROTO"},
	FieldTCPSrc:         {name: "tcp_src", alias: "tp_src", size: 2, bits: 16, syntax: asDecimal, flags: maskable | writable, needs: needTCP, oxm: oxm(13), oxmName: "OXM_OF_TCP_SRC", nxm: nxm0(9), nxmName: "NXM_OF_TCP_SRC"},
	FieldTCPDst:         {name: "tcp_dst", alias: "tp_dst", size: 2, bits: 16, syntax: asDecimal, flags: maskable | writable, needs: needTCP, oxm: oxm(14), oxmName: "OXM_OF_TCP_DST", nxm: nxm0(10), nxmName: "NXM_OF_TCP_DST"},
	FieldTCPFlags:       {name: "tcp_flags", size: 2, bits: 12, syntax: asTCPFlags, flags: maskable, needs: needTCP, oxm: vendor(42), vendor: vendorONF, nxm: nxm1(34), nxmName: "NXM_NX_TCP_FLAGS"},
	FieldUDPSrc:         {name: "udp_src", size: 2, bits: 16, syntax: asDecimal, flags: maskable | writable, needs: needUDP, oxm: oxm(15), oxmName: "OXM_OF_UDP_SRC", nxm: nxm0(11), nxmName: "NXM_OF_UDP_SRC"},
	FieldUDPDst:         {name: "udp_dst", size: 2, bits: 16, syntax: asDecimal, flags: maskable | writable, needs: needUDP, oxm: oxm(16), oxmName: "OXM_OF_UDP_DST", nxm: nxm0(12), nxmName: "NXM_OF_UDP_DST"},
	FieldSCTPSrc:        {name: "sctp_src", size: 2, bits: 16, syntax: asDecimal, flags: maskable | writable, needs: needSCTP, oxm: oxm(17), oxmName: "OXM_OF_SCTP_SRC"},
	FieldSCTPDst:        {name: "sctp_dst", size: 2, bits: 16, syntax: asDecimal, flags: maskable | writable, needs: needSCTP, oxm: oxm(18), oxmName: "OXM_OF_SCTP_DST"},
	FieldICMPType:       {name: "icmp_type", size: 1, bits: 8, syntax: asDecimal, flags: writable, needs: needICMP, oxm: oxm(19), oxmName: "OXM_OF_ICMPV4_TYPE", nxm: nxm0(13), nxmName: "NXM_OF_ICMP_TYPE"},
	FieldICMPCode:       {name: "icmp_code", size: 1, bits: 8, syntax: asDecimal, flags: writable, needs: needICMP, oxm: oxm(20), oxmName: "OXM_OF_ICMPV4_CODE", nxm: nxm0(14), nxmName: "NXM_OF_ICMP_CODE"},
	FieldICMPv6Type:     {name: "icmpv6_type", size: 1, bits: 8, syntax: asDecimal, flags: writable, needs: needICMPv6, oxm: oxm(29), oxmName: "OXM_OF_ICMPV6_TYPE", nxm: nxm1(21), nxmName: "NXM_NX_ICMPV6_TYPE"},
	FieldICMPv6Code:     {name: "icmpv6_code", size: 1, bits: 8, syntax: asDecimal, flags: writable, needs: needICMPv6, oxm: oxm(30), oxmName: "OXM_OF_ICMPV6_CODE", nxm: nxm1(22), nxmName: "NXM_NX_ICMPV6_CODE"},
	FieldNDTarget:       {name: "nd_target", size: 16, bits: 128, syntax: asIPv6, flags: maskable | writable, needs: needND, oxm: oxm(31), oxmName: "OXM_OF_IPV6_ND_TARGET", nxm: nxm1(23), nxmName: "NXM_NX_ND_TARGET"},
	FieldNDSLL:          {name: "nd_sll", size: 6, bits: 48, syntax: asMAC, flags: maskable | writable, needs: needSolicit, oxm: oxm(32), oxmName: "OXM_OF_IPV6_ND_SLL", nxm: nxm1(24), nxmName: "NXM_NX_ND_SLL"},
	FieldNDTLL:          {name: "nd_tll", size: 6, bits: 48, syntax: asMAC, flags: maskable | writable, needs: needAdvert, oxm: oxm(33), oxmName: "OXM_OF_IPV6_ND_TLL", nxm: nxm1(25), nxmName: "NXM_NX_ND_TLL"},
	FieldARPOp:          {name: "arp_op", size: 2, bits: 16, syntax: asDecimal, flags: writable, needs: needARP, oxm: oxm(21), oxmName: "OXM_OF_ARP_OP", nxm: nxm0(15), nxmName: "NXM_OF_ARP_OP"},
	FieldARPSPA:         {name: "arp_spa", size: 4, bits: 32, syntax: asIPv4, flags: maskable | writable, needs: needARP, oxm: oxm(22), oxmName: "OXM_OF_ARP_SPA", nxm: nxm0(16), nxmName: "NXM_OF_ARP_SPA"},
	FieldARPTPA:         {name: "arp_tpa", size: 4, bits: 32, syntax: asIPv4, flags: maskable | writable, needs: needARP, oxm: oxm(23), oxmName: "OXM_OF_ARP_TPA", nxm: nxm0(17), nxmName: "NXM_OF_ARP_TPA"},
	FieldARPSHA:         {name: "arp_sha", size: 6, bits: 48, syntax: asMAC, flags: maskable | writable, needs: needARP, oxm: oxm(24), oxmName: "OXM_OF_ARP_SHA", nxm: nxm1(17), nxmName: "NXM_NX_ARP_SHA"},
	FieldARPTHA:         {name: "arp_tha", size: 6, bits: 48, syntax: asMAC, flags: maskable | writable, needs: needARP, oxm: oxm(25), oxmName: "OXM_OF_ARP_THA", nxm: nxm1(18), nxmName: "NXM_NX_ARP_THA"},
	FieldTunnelID:       {name: "tun_id", alias: "tunnel_id", size: 8, bits: 64, syntax: asHex, flags: maskable | writable, oxm: oxm(38), oxmName: "OXM_OF_TUNNEL_ID", nxm: nxm1(16), nxmName: "NXM_NX_TUN_ID"},
	FieldTunnelFlags:    {name: "tun_flags", size: 2, bits: 1, syntax: asTunnelFlags, flags: maskable | writable | alwaysMasked, nxm: nxm1(104), nxmName: "NXM_NX_TUN_FLAGS"},
	FieldTunnelSrc:      {name: "tun_src", size: 4, bits: 32, syntax: asIPv4, flags: maskable | writable, nxm: nxm1(31), nxmName: "NXM_NX_TUN_IPV4_SRC"},
	FieldTunnelDst:      {name: "tun_dst", size: 4, bits: 32, syntax: asIPv4, flags: maskable | writable, nxm: nxm1(32), nxmName: "NXM_NX_TUN_IPV4_DST"},
	FieldTunnelIPv6Src:  {name: "tun_ipv6_src", size: 16, bits: 128, syntax: asIPv6, flags: maskable | writable, nxm: nxm1(109), nxmName: "NXM_NX_TUN_IPV6_SRC"},
	FieldTunnelIPv6Dst:  {name: "tun_ipv6_dst", size: 16, bits: 128, syntax: asIPv6, flags: maskable | writable, nxm: nxm1(110), nxmName: "NXM_NX_TUN_IPV6_DST"},
	FieldTunnelGBPID:    {name: "tun_gbp_id", size: 2, bits: 16, syntax: asDecimal, flags: maskable | writable, nxm: nxm1(38), nxmName: "NXM_NX_TUN_GBP_ID"},
	FieldTunnelGBPFlags: {name: "tun_gbp_flags", size: 1, bits: 8, syntax: asHex, flags: maskable | writable, nxm: nxm1(39), nxmName: "NXM_NX_TUN_GBP_FLAGS"},
	FieldReg0:           {name: "reg0", size: 4, bits: 32, syntax: asHex, flags: maskable | writable, nxm: nxm1(0), nxmName: "NXM_NX_REG0"},
	FieldReg1:           {name: "reg1", size: 4, bits: 32, syntax: asHex, flags: maskable | writable, nxm: nxm1(1), nxmName: "NXM_NX_REG1"},
	FieldReg2:           {name: "reg2", size: 4, bits: 32, syntax: asHex, flags: maskable | writable, nxm: nxm1(2), nxmName: "NXM_NX_REG2"},
	FieldReg3:           {name: "reg3", size: 4, bits: 32, syntax: asHex, flags: maskable | writable, nxm: nxm1(3), nxmName: "NXM_NX_REG3"},
	FieldReg4:           {name: "reg4", size: 4, bits: 32, syntax: asHex, flags: maskable | writable, nxm: nxm1(4), nxmName: "NXM_NX_REG4"},
	FieldReg5:           {name: "reg5", size: 4, bits: 32, syntax: asHex, flags: maskable | writable, nxm: nxm1(5), nxmName: "NXM_NX_REG5"},
	FieldReg6:           {name: "reg6", size: 4, bits: 32, syntax: asHex, flags: maskable | writable, nxm: nxm1(6), nxmName: "NXM_NX_REG6"},
	FieldReg7:           {name: "reg7", size: 4, bits: 32, syntax: asHex, flags: maskable | writable, nxm: nxm1(7), nxmName: "NXM_NX_REG7"},
	FieldReg8:           {name: "reg8", size: 4, bits: 32, syntax: asHex, flags: maskable | writable, nxm: nxm1(8), nxmName: "NXM_NX_REG8"},
	FieldReg9:           {name: "reg9", size: 4, bits: 32, syntax: asHex, flags: maskable | writable, nxm: nxm1(9), nxmName: "NXM_NX_REG9"},
	FieldReg10:          {name: "reg10", size: 4, bits: 32, syntax: asHex, flags: maskable | writable, nxm: nxm1(10), nxmName: "NXM_NX_REG10"},
	FieldReg11:          {name: "reg11", size: 4, bits: 32, syntax: asHex, flags: maskable | writable, nxm: nxm1(11), nxmName: "NXM_NX_REG11"},
	FieldReg12:          {name: "reg12", size: 4, bits: 32, syntax: asHex, flags: maskable | writable, nxm: nxm1(12), nxmName: "NXM_NX_REG12"},
	FieldReg13:          {name: "reg13", size: 4, bits: 32, syntax: asHex, flags: maskable | writable, nxm: nxm1(13), nxmName: "NXM_NX_REG13"},
	FieldReg14:          {name: "reg14", size: 4, bits: 32, syntax: asHex, flags: maskable | writable, nxm: nxm1(14), nxmName: "NXM_NX_REG14"},
	FieldReg15:          {name: "reg15", size: 4, bits: 32, syntax: asHex, flags: maskable | writable, nxm: nxm1(15), nxmName: "NXM_NX_REG15"},
	FieldPacketMark:     {name: "pkt_mark", size: 4, bits: 32, syntax: asHex, flags: maskable | writable, nxm: nxm1(33), nxmName: "NXM_NX_PKT_MARK"},
	FieldCTState:        {name: "ct_state", size: 4, bits: 32, syntax: asCTState, flags: maskable | alwaysMasked, nxm: nxm1(105), nxmName: "NXM_NX_CT_STATE"},
	FieldCTZone:         {name: "ct_zone", size: 2, bits: 16, syntax: asDecimal, nxm: nxm1(106), nxmName: "NXM_NX_CT_ZONE"},
	FieldCTMark:         {name: "ct_mark", size: 4, bits: 32, syntax: asHex, flags: maskable | writable, nxm: nxm1(107), nxmName: "NXM_NX_CT_MARK"},
	FieldCTLabel:        {name: "ct_label", size: 16, bits: 128, syntax: asHex, flags: maskable | writable, nxm: nxm1(108), nxmName: "NXM_NX_CT_LABEL"},
	FieldCTIPv4Src:      {name: "ct_nw_src", size: 4, bits: 32, syntax: asIPv4, flags: maskable, needs: needCT, nxm: nxm1(120), nxmName: "NXM_NX_CT_NW_SRC"},
	FieldCTIPv6Src:      {name: "ct_ipv6_src", size: 16, bits: 128, syntax: asIPv6, flags: maskable, needs: needCT, nxm: nxm1(122), nxmName: "NXM_NX_CT_IPV6_SRC"},
	FieldCTIPv4Dst:      {name: "ct_nw_dst", size: 4, bits: 32, syntax: asIPv4, flags: maskable, needs: needCT, nxm: nxm1(121), nxmName: "NXM_NX_CT_NW_DST"},
	FieldCTIPv6Dst:      {name: "ct_ipv6_dst", size: 16, bits: 128, syntax: asIPv6, flags: maskable, needs: needCT, nxm: nxm1(123), nxmName: "NXM_NX_CT_IPV6_DST"},
	FieldCTProto:        {name: "ct_nw_proto", size: 1, bits: 8, syntax: asDecimal, needs: needCT, nxm: nxm1(119), nxmName: "NXM_NX_CT_NW_PROTO"},
	FieldCTSrcPort:      {name: "ct_tp_src", size: 2, bits: 16, syntax: asDecimal, flags: maskable, needs: needCT, nxm: nxm1(124), nxmName: "NXM_NX_CT_TP_SRC"},
	FieldCTDstPort:      {name: "ct_tp_dst", size: 2, bits: 16, syntax: asDecimal, flags: maskable, needs: needCT, nxm: nxm1(125), nxmName: "NXM_NX_CT_TP_DST"},
	FieldMetadata:       {name: "metadata", size: 8, bits: 64, syntax: asHex, flags: maskable | writable, oxm: oxm(2), oxmName: "OXM_OF_METADATA"},
	FieldInPort16:       {name: "in_port", size: 2, bits: 16, syntax: asPort, flags: writable, nxm: nxm0(0), nxmName: "NXM_OF_IN_PORT"},
	FieldVLANTCI:        {name: "vlan_tci", size: 2, bits: 16, syntax: asHex, flags: maskable | writable, needs: needEthernet, nxm: nxm0(4), nxmName: "NXM_OF_VLAN_TCI"},
	FieldTOS:            {name: "nw_tos", size: 1, bits: 8, syntax: asDecimal, flags: writable, needs: needIP, nxm: nxm0(5), nxmName: "NXM_OF_IP_TOS"},
	FieldXReg0:          {name: "xreg0", size: 8, bits: 64, syntax: asHex, flags: maskable | writable, oxm: packetReg(0), oxmName: "OXM_OF_PKT_REG0"},
	FieldXReg1:          {name: "xreg1", size: 8, bits: 64, syntax: asHex, flags: maskable | writable, oxm: packetReg(1), oxmName: "OXM_OF_PKT_REG1"},
	FieldXReg2:          {name: "xreg2", size: 8, bits: 64, syntax: asHex, flags: maskable | writable, oxm: packetReg(2), oxmName: "OXM_OF_PKT_REG2"},
	FieldXReg3:          {name: "xreg3", size: 8, bits: 64, syntax: asHex, flags: maskable | writable, oxm: packetReg(3), oxmName: "OXM_OF_PKT_REG3"},
	FieldXReg4:          {name: "xreg4", size: 8, bits: 64, syntax: asHex, flags: maskable | writable, oxm: packetReg(4), oxmName: "OXM_OF_PKT_REG4"},
	FieldXReg5:          {name: "xreg5", size: 8, bits: 64, syntax: asHex, flags: maskable | writable, oxm: packetReg(5), oxmName: "OXM_OF_PKT_REG5"},
	FieldXReg6:          {name: "xreg6", size: 8, bits: 64, syntax: asHex, flags: maskable | writable, oxm: packetReg(6), oxmName: "OXM_OF_PKT_REG6"},
	FieldXReg7:          {name: "xreg7", size: 8, bits: 64, syntax: asHex, flags: maskable | writable, oxm: packetReg(7), oxmName: "OXM_OF_PKT_REG7"},
	FieldXXReg0:         {name: "xxreg0", size: 16, bits: 128, syntax: asHex, flags: maskable | writable, nxm: nxm1(111), nxmName: "NXM_NX_XXREG0"},
	FieldXXReg1:         {name: "xxreg1", size: 16, bits: 128, syntax: asHex, flags: maskable | writable, nxm: nxm1(112), nxmName: "NXM_NX_XXREG1"},
	FieldXXReg2:         {name: "xxreg2", size: 16, bits: 128, syntax: asHex, flags: maskable | writable, nxm: nxm1(113), nxmName: "NXM_NX_XXREG2"},
	FieldXXReg3:         {name: "xxreg3", size: 16, bits: 128, syntax: asHex, flags: maskable | writable, nxm: nxm1(114), nxmName: "NXM_NX_XXREG3"},

	FieldPacketType:       {name: "packet_type", size: 4, bits: 32, syntax: asHeader, oxm: oxm(44), oxmName: "OXM_OF_PACKET_TYPE"},
	FieldActionSetOutput:  {name: "actset_output", size: 4, bits: 32, syntax: asPort, oxm: vendor(43), vendor: vendorONF, oxmName: "ONFOXM_ET_ACTSET_OUTPUT"},
	FieldMPLSTC:           {name: "mpls_tc", size: 1, bits: 3, syntax: asDecimal, flags: writable, needs: needMPLS, oxm: oxm(35), oxmName: "OXM_OF_MPLS_TC"},
	FieldMPLSBottom:       {name: "mpls_bos", size: 1, bits: 1, syntax: asDecimal, needs: needMPLS, oxm: oxm(36), oxmName: "OXM_OF_MPLS_BOS"},
	FieldMPLSTTL:          {name: "mpls_ttl", size: 1, bits: 8, syntax: asDecimal, flags: writable, needs: needMPLS, nxm: nxm1(30), nxmName: "NXM_NX_MPLS_TTL"},
	FieldMPLSLabel:        {name: "mpls_label", size: 4, bits: 20, syntax: asDecimal, flags: writable, needs: needMPLS, oxm: oxm(34), oxmName: "OXM_OF_MPLS_LABEL"},
	FieldERSPANIndex:      {name: "tun_erspan_idx", size: 4, bits: 20, syntax: asHex, flags: maskable | writable, oxm: vendor(11), vendor: nicira, oxmName: "NXOXM_ET_ERSPAN_IDX"},
	FieldERSPANVersion:    {name: "tun_erspan_ver", size: 1, bits: 4, syntax: asDecimal, flags: maskable | writable, oxm: vendor(12), vendor: nicira, oxmName: "NXOXM_ET_ERSPAN_VER"},
	FieldERSPANDirection:  {name: "tun_erspan_dir", size: 1, bits: 1, syntax: asDecimal, flags: maskable | writable, oxm: vendor(13), vendor: nicira, oxmName: "NXOXM_ET_ERSPAN_DIR"},
	FieldERSPANHardwareID: {name: "tun_erspan_hwid", size: 1, bits: 6, syntax: asHex, flags: maskable | writable, oxm: vendor(14), vendor: nicira, oxmName: "NXOXM_ET_ERSPAN_HWID"},
	FieldNSHFlags:         {name: "nsh_flags", size: 1, bits: 8, syntax: asDecimal, flags: maskable | writable, needs: needNSH, oxm: vendor(1), vendor: vendorNSH, oxmName: "NXOXM_NSH_FLAGS"},
	FieldNSHTTL:           {name: "nsh_ttl", size: 1, bits: 8, syntax: asDecimal, flags: writable, needs: needNSH, oxm: vendor(10), vendor: vendorNSH, oxmName: "NXOXM_NSH_TTL"},
	FieldNSHMDType:        {name: "nsh_mdtype", size: 1, bits: 8, syntax: asDecimal, needs: needNSH, oxm: vendor(2), vendor: vendorNSH, oxmName: "NXOXM_NSH_MDTYPE"},
	FieldNSHNextProto:     {name: "nsh_np", size: 1, bits: 8, syntax: asDecimal, needs: needNSH, oxm: vendor(3), vendor: vendorNSH, oxmName: "NXOXM_NSH_NP"},
	FieldNSHSPI:           {name: "nsh_spi", alias: "nsp", size: 4, bits: 24, syntax: asHex, flags: writable, needs: needNSH, oxm: vendor(4), vendor: vendorNSH, oxmName: "NXOXM_NSH_SPI"},
	FieldNSHSI:            {name: "nsh_si", alias: "nsi", size: 1, bits: 8, syntax: asDecimal, flags: writable, needs: needNSH, oxm: vendor(5), vendor: vendorNSH, oxmName: "NXOXM_NSH_SI"},
	FieldNSHC1:            {name: "nsh_c1", alias: "nshc1", size: 4, bits: 32, syntax: asHex, flags: maskable | writable, needs: needNSH, oxm: vendor(6), vendor: vendorNSH, oxmName: "NXOXM_NSH_C1"},
	FieldNSHC2:            {name: "nsh_c2", alias: "nshc2", size: 4, bits: 32, syntax: asHex, flags: maskable | writable, needs: needNSH, oxm: vendor(7), vendor: vendorNSH, oxmName: "NXOXM_NSH_C2"},
	FieldNSHC3:            {name: "nsh_c3", alias: "nshc3", size: 4, bits: 32, syntax: asHex, flags: maskable | writable, needs: needNSH, oxm: vendor(8), vendor: vendorNSH, oxmName: "NXOXM_NSH_C3"},
	FieldNSHC4:            {name: "nsh_c4", alias: "nshc4", size: 4, bits: 32, syntax: asHex, flags: maskable | writable, needs: needNSH, oxm: vendor(9), vendor: vendorNSH, oxmName: "NXOXM_NSH_C4"},
}
