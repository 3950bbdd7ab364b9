package audit

// Events lists every event that this release writes.
func Events() []Event {
	return []Event{
		EventDenied, EventDeclined, EventStarted, EventResult, EventInterrupted, EventRecovered, EventPruned,
		EventTool, EventEgress, EventFlagged, EventWithheld, EventApproval, EventPairing, EventMemory,
		EventWorkspace, EventPolicy, EventSession, EventService, EventSignal, EventProbe, EventDegraded,
		EventTask, EventAlert,
	}
}
