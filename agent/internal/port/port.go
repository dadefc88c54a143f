// Package port is the state machine of a port: the order of steps that keeps a guest, and its neighbours, safe.
//
// A port is open, and passes traffic, exactly while it has its own flows on br-int. [InstallFlows] writes them, its
// filter and its way in and out together, and only the last line of awaitPrerequisites or an [Adopt] leads there.
//
//	Detached ──► Awaiting ──► Installing ──► Tagging ◄──► Active
//	   └──► Removed
//
// There are three short cuts. A port that the last run is serving is adopted, and skips Awaiting. An open port goes
// back to Awaiting if the switch may have lost a required extension's flows. And any port goes back to Detached
// when it is unplugged, unbound, disabled or moved.
//
// [Next] does no I/O and reads no clock. The loop gathers the [Facts] and carries out the actions. In each pass it
// asks about a port before it writes flows, and about one that may be open once more [Facts.AfterWrite].
package port

// State is how far a port has come.
type State int

const (
	// Detached ports have neither a local VLAN nor flows. A new port starts here.
	Detached State = iota
	// Awaiting ports have a local VLAN and are known to the extensions, but are still closed.
	Awaiting
	// Installing ports may open, but the switch has yet to acknowledge their flows.
	Installing
	// Tagging ports have flows, and wait for their tag or their network's way out, or for a failed update.
	Tagging
	// Active ports have been reported up.
	Active
	// Removed ports have no interface left, and are forgotten.
	Removed
)

// Attached reports whether a port in this state is tied to an interface, an ofport and a local VLAN.
func (s State) Attached() bool { return s == Awaiting || s.MayOpen() }

// MayOpen reports whether a port in this state may have flows.
func (s State) MayOpen() bool { return s == Installing || s == Tagging || s == Active }

// Leaving reports whether Next will detach the port. Such ports go first, as others may need their ofports and segments.
func Leaving(s State, f Facts) bool {
	unwanted := f.Binding == Unbound || f.Binding == AdminDown
	return s.Attached() && (f.Replugged || f.Moved || unwanted)
}

// Next returns a port's next state, and what the loop has to do, in that order.
func Next(s State, f Facts) (State, []Action) {
	switch {
	case s == Removed:
		return Removed, nil
	case Leaving(s, f):
		return detach(f)
	case s == Detached:
		return attach(f)
	case f.Flows == FlowsUnprotected:
		return Awaiting, do(RemoveFlows, Again)
	case f.Changed && !f.BackingOff:
		return s, do(Update, Again)
	case s == Awaiting:
		return awaitPrerequisites(f)
	case f.Flows != FlowsInstalled || !f.AfterWrite:
		return install(s, f)
	default:
		return activate(s, f)
	}
}

// detach closes a port before it gives up its VLAN and its ofport.
func detach(f Facts) (State, []Action) {
	if f.Replugged {
		// Whoever plugged the port again waits to hear it come up, which takes a change of status.
		return Detached, do(ReportDown, RemoveFlows, Detach)
	}
	return Detached, do(RemoveFlows, Detach)
}

// attach gives a port a local VLAN, or says why it cannot have one.
func attach(f Facts) (State, []Action) {
	switch {
	case !f.Plugged:
		return Removed, do(Forget)
	case !f.Synced:
		return Detached, show(ShowWaiting, "the agent has not synced yet; the port stays as it was")
	case f.BackingOff:
		return Detached, do(Isolate)
	case f.Binding == Pending:
		return Detached, wait(f, "waiting for the port's details")
	case f.Binding == Unbound:
		return Detached, join(when(f.ReportedUp, ReportDown), show(ShowDown, f.UnboundReason), do(Isolate))
	case f.Binding == AdminDown:
		return Detached, join(do(ReportDown), show(ShowDown, "the port is administratively down"), do(Isolate))
	case f.OFPort < 0:
		// One that was wired here, as before a reboot, is on record as up. A new one never was.
		reports := join(when(f.WiredBefore, ReportDown), do(ReportNoDevice))
		return Detached, join(reports, wait(f, "the switch cannot open the interface: "+f.DeviceError))
	case f.OFPort == 0:
		return Detached, wait(f, waitingForSwitch)
	case f.Refusal != nil:
		return Detached, join(when(f.ReportedUp || f.Inherited, ReportDown), show(Fail, f.Refusal.Error()), do(Isolate))
	case f.Inherited && f.KeepsVLAN:
		// The last run's flows are serving it, the extensions' too, so waiting would only cut it off.
		return Installing, do(Adopt, Again)
	default:
		return Awaiting, do(Attach, Again)
	}
}

// awaitPrerequisites keeps a port closed until all is in place that its first packet depends on.
func awaitPrerequisites(f Facts) (State, []Action) {
	switch {
	case f.BackingOff:
		return Awaiting, do(Isolate)
	case f.Extension != "":
		return Awaiting, wait(f, WaitingForExtension+f.Extension)
	case f.RouterUnconfined:
		return Awaiting, join(do(ConfineRouter), wait(f, "waiting for the flows that keep the router's MAC address on this host"))
	case f.OldConnections && f.ConntrackErr != nil:
		reason := "old connections cannot be removed, so the port stays shut: " + f.ConntrackErr.Error()
		return Awaiting, join(do(AwaitConntrack), show(ShowError, reason), park(f))
	case f.OldConnections:
		return Awaiting, join(do(AwaitConntrack), wait(f, "waiting for old connections to be removed"))
	// IGMP snooping switches by the tag, so a port that has none would send multicast to every other such port.
	case f.Snooping && f.Tag != DeadTag:
		return Awaiting, join(do(AwaitSwitch), wait(f, waitingForDatabase+" to put it on the dead VLAN"))
	case f.Snooping && !f.TagApplied:
		return Awaiting, join(do(AwaitSwitch), wait(f, waitingForSwitch+" to put it on the dead VLAN"))
	default:
		return Installing, do(Again)
	}
}

// install brings a port's flows up to date. If that fails, those that it had stay in force.
func install(s State, f Facts) (State, []Action) {
	switch {
	case f.Flows == FlowsFailed && s == Installing:
		// A port without a filter must not hear its network. If the switch is away, it gets both or neither.
		return Installing, join(when(!f.SwitchAway, LeaveFloodList), do(InvalidateFlows), show(Fail, f.FlowsErr.Error()))
	case f.Flows == FlowsFailed:
		return Tagging, join(do(InvalidateFlows), show(Fail, f.FlowsErr.Error()))
	case f.BackingOff || f.AfterWrite || f.Flows == FlowsSent:
		return s, nil
	case f.Flows == FlowsStale:
		return s, join(when(f.NetworkErr != nil, RetryNetwork), do(InstallFlows, Again))
	default:
		return s, when(f.NetworkErr != nil, RetryNetwork)
	}
}

// activate tags a port that has its flows, and reports it up once the switch has applied the tag.
func activate(s State, f Facts) (State, []Action) {
	hints := when(f.HintsChanged, WriteHints)
	// An active port is not taken down for a fault of its network's way out, as the old flows may still serve it.
	needsNetwork := s != Active
	switch {
	case needsNetwork && f.NetworkErr != nil && f.BackingOff:
		return Tagging, nil
	case needsNetwork && f.NetworkErr != nil && f.LinkPending:
		return Tagging, join(hints, show(ShowWaiting, f.NetworkErr.Error()))
	case needsNetwork && f.NetworkErr != nil:
		return Tagging, join(hints, show(Fail, f.NetworkErr.Error()))
	case f.Tag != OwnTag:
		return Tagging, join(hints, do(WriteTag), show(ShowWaiting, waitingForDatabase+" to store its tag"))
	// Only IGMP snooping switches by the tag. To apply it, the switch goes over all its ports once more.
	case f.Snooping && !f.TagApplied:
		return Tagging, join(hints, do(AwaitSwitch), show(ShowWaiting, waitingForSwitch+" to apply its tag"))
	case needsNetwork && !f.LinkApplied:
		return Tagging, join(hints, do(AwaitSwitch), show(ShowWaiting, waitingForSwitch+" to link its network's bridge"))
	default:
		return Active, join(hints, do(ReportUp, ShowActive))
	}
}

// wait is for a closed port that may open in a moment.
func wait(f Facts, reason string) []Action { return join(show(ShowWaiting, reason), park(f)) }

// park puts such a port on the dead VLAN, unless it is new. Each write to a row costs the switch a pass over all
// its ports, and a port that is wired promptly is spared this one.
func park(f Facts) []Action { return join(when(!f.InGrace, Isolate), do(SetTimer)) }
