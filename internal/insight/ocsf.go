package insight

import (
	"cmp"
	"encoding/json"
	"io"
	"os"
	"slices"
	"strconv"

	"agent-supervisor/audit"
)

// The classes of OCSF 1.8 that records become. A class's category is its
// thousands.
const (
	processActivity  = 1007
	detectionFinding = 2004
	networkActivity  = 4001
	httpActivity     = 4002
	apiActivity      = 6003

	otherActivity = 99
)

type ocsfEvent struct {
	Time        int64  `json:"time"`
	CategoryUID int    `json:"category_uid"`
	ClassUID    int    `json:"class_uid"`
	ActivityID  int    `json:"activity_id"`
	Activity    string `json:"activity_name,omitempty"`
	TypeUID     int    `json:"type_uid"`
	SeverityID  int    `json:"severity_id"`
	Message     string `json:"message,omitempty"`
	Count       int64  `json:"count,omitempty"`

	// From the security_control profile: 1 is allowed and 2 is denied.
	ActionID      int        `json:"action_id,omitempty"`
	DispositionID int        `json:"disposition_id,omitempty"`
	Policy        ocsfObject `json:"policy,omitzero"`

	StatusID     int    `json:"status_id,omitempty"`
	StatusDetail string `json:"status_detail,omitempty"`
	ExitCode     *int   `json:"exit_code,omitempty"`

	Metadata    ocsfMetadata `json:"metadata"`
	Device      ocsfDevice   `json:"device"`
	Actor       ocsfActor    `json:"actor"`
	Process     ocsfProcess  `json:"process,omitzero"`
	Source      ocsfObject   `json:"src_endpoint,omitzero"`
	Destination ocsfEndpoint `json:"dst_endpoint,omitzero"`
	Request     ocsfRequest  `json:"http_request,omitzero"`
	API         ocsfAPI      `json:"api,omitzero"`
	Finding     ocsfFinding  `json:"finding_info,omitzero"`
	IsAlert     bool         `json:"is_alert,omitempty"`
	// Unmapped is the whole record, so that the export loses nothing.
	Unmapped audit.Record `json:"unmapped"`
}

type (
	ocsfObject struct {
		UID  string `json:"uid,omitempty"`
		Name string `json:"name,omitempty"`
	}
	ocsfMetadata struct {
		Version        string      `json:"version"`
		Product        ocsfProduct `json:"product"`
		Profiles       []string    `json:"profiles"`
		UID            string      `json:"uid"`
		Sequence       uint64      `json:"sequence"`
		CorrelationUID string      `json:"correlation_uid,omitempty"`
	}
	ocsfProduct struct {
		Name    string `json:"name"`
		Vendor  string `json:"vendor_name"`
		Version string `json:"version,omitempty"`
	}
	ocsfDevice struct {
		TypeID   int    `json:"type_id"` // 0 is unknown
		Hostname string `json:"hostname"`
	}
	ocsfActor struct {
		AppName string     `json:"app_name"`
		User    ocsfObject `json:"user,omitzero"`
		Session ocsfObject `json:"session,omitzero"`
		Process ocsfObject `json:"process,omitzero"`
	}
	ocsfProcess struct {
		UID         string     `json:"uid"`
		Name        string     `json:"name,omitempty"`
		CommandLine string     `json:"cmd_line"`
		Parent      ocsfObject `json:"parent_process,omitzero"`
	}
	ocsfEndpoint struct {
		Hostname string `json:"hostname,omitempty"`
		Port     int    `json:"port,omitempty"`
	}
	ocsfRequest struct {
		Method string  `json:"http_method,omitempty"`
		URL    ocsfURL `json:"url,omitzero"`
	}
	ocsfURL struct {
		ocsfEndpoint
		Path string `json:"path"`
	}
	ocsfFinding struct {
		UID   string `json:"uid"`
		Title string `json:"title"`
	}
	ocsfAPI struct {
		Operation string `json:"operation"`
	}
)

const productName = "agent-supervisor"

type ocsfPrinter struct {
	lines             *json.Encoder
	hostname, version string
}

func newOCSFPrinter(w io.Writer, version string) ocsfPrinter {
	hostname, _ := os.Hostname() // the default stands in
	return ocsfPrinter{lines: newJSONLines(w), hostname: cmp.Or(hostname, "localhost"), version: version}
}

func (ocsfPrinter) begin() error { return nil }

func (p ocsfPrinter) print(r audit.Record) error {
	e := ocsfEvent{
		Time: r.Time.UnixMilli(), SeverityID: 1, Message: cmp.Or(describe(r), string(r.Event)), Count: r.Count,
		Policy: ocsfObject{UID: r.Policy, Name: r.Rule}, StatusDetail: r.Reason, Unmapped: r,
		Metadata: ocsfMetadata{
			Version: "1.8.0", Product: ocsfProduct{productName, productName, p.version},
			Profiles: []string{"host", "security_control"}, UID: r.Hash, Sequence: r.Seq, CorrelationUID: r.ID,
		},
		Device: ocsfDevice{Hostname: p.hostname},
		Actor: ocsfActor{
			AppName: cmp.Or(r.Agent, productName),
			User:    ocsfObject{UID: Origin(r), Name: r.Person}, Session: ocsfObject{UID: r.Session},
		},
	}
	switch {
	case r.Denial():
		const medium = 3
		e.ActionID, e.DispositionID, e.StatusID, e.SeverityID = 2, 2, 2, medium
	case r.Event == audit.EventApproval: // the started or declined record has the action
	case r.Decision != "":
		e.ActionID, e.DispositionID = 1, 1
	}
	switch {
	case r.Event == audit.EventAlert:
		e.asFinding(r)
	case r.Event == audit.EventEgress || r.Layer == audit.LayerEgress:
		e.asTraffic(r)
	case isCommand(r):
		e.asProcess(r)
	default:
		e.ClassUID, e.ActivityID, e.Activity = apiActivity, otherActivity, string(r.Event)
		e.API, e.Source = ocsfAPI{cmp.Or(r.Tool, string(r.Event))}, ocsfObject{Name: cmp.Or(r.Channel, productName)}
		e.Destination = endpointOf(r)
	}
	e.CategoryUID, e.TypeUID = e.ClassUID/1000, e.ClassUID*100+e.ActivityID
	return p.lines.Encode(e)
}

func isCommand(r audit.Record) bool {
	events := []audit.Event{audit.EventDenied, audit.EventDeclined, audit.EventStarted, audit.EventResult, audit.EventInterrupted}
	return r.Command != "" && (r.Tool == "" || r.Tool == "shell") && slices.Contains(events, r.Event)
}

func (e *ocsfEvent) asProcess(r audit.Record) {
	e.ClassUID, e.ActivityID, e.Activity = processActivity, 1, "Launch"
	e.Process = ocsfProcess{UID: cmp.Or(r.ID, r.Hash), Name: program(r), CommandLine: r.Command}
	e.Process.Parent.UID, e.Actor.Process.UID = r.Parent, r.Parent
	switch {
	case r.Layer == audit.LayerSeccomp:
		e.ActivityID, e.Activity = otherActivity, "System call"
	case r.Event == audit.EventResult, r.Event == audit.EventInterrupted:
		e.ActivityID, e.Activity, e.ExitCode, e.StatusID = 2, "Terminate", r.ExitCode, 2
		if r.ExitCode != nil && *r.ExitCode == 0 {
			e.StatusID = 1
		} else if r.ExitCode == nil && r.Event == audit.EventResult && r.Reason == "" {
			e.StatusID = 0 // a child whose exit code is not known
		}
	}
}

func (e *ocsfEvent) asFinding(r audit.Record) {
	const high, isNew = 4, 1
	e.ClassUID, e.ActivityID, e.Activity, e.SeverityID, e.StatusID = detectionFinding, 1, "Create", high, isNew
	e.Finding, e.IsAlert = ocsfFinding{UID: cmp.Or(r.ID, r.Hash), Title: e.Message}, true
}

// endpointOf returns the host that a record is about, if it names one.
func endpointOf(r audit.Record) ocsfEndpoint {
	if r.Detail["host"] == "" {
		return ocsfEndpoint{}
	}
	port, _ := strconv.Atoi(r.Detail["port"]) // left out if unknown
	return ocsfEndpoint{Hostname: r.Detail["host"], Port: port}
}

func (e *ocsfEvent) asTraffic(r audit.Record) {
	e.Source = ocsfObject{Name: cmp.Or(r.Agent, productName)}
	e.Destination = endpointOf(r)
	method := r.Detail["method"]
	switch {
	case method != "":
		// In the order of their activity ids, from 1.
		methods := []string{"CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "POST", "PUT", "TRACE", "PATCH"}
		e.ClassUID, e.ActivityID = httpActivity, slices.Index(methods, method)+1
		e.Request = ocsfRequest{Method: method, URL: ocsfURL{e.Destination, cmp.Or(r.Detail["path"], "/")}}
		if e.ActivityID == 0 {
			e.ActivityID, e.Activity, e.Request.Method = otherActivity, method, ""
		}
	case r.Denial():
		e.ClassUID, e.ActivityID, e.Activity = networkActivity, 5, "Refuse"
	default:
		e.ClassUID, e.ActivityID, e.Activity = networkActivity, 1, "Open"
	}
}
