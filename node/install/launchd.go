package install

import (
	"fmt"
	"html"
	"path"
)

const agentText = `<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<plist version="1.0">
<dict>
	<key>Label</key><string>cloopd</string>
	<key>ProgramArguments</key>
	<array><string>%s</string><string>up</string><string>--dir</string><string>%s</string></array>
	<key>EnvironmentVariables</key><dict><key>PATH</key><string>%s</string></dict>
	<key>StandardErrorPath</key><string>%s</string>
	<key>RunAtLoad</key><true/>
	<key>KeepAlive</key><true/>
	<key>AbandonProcessGroup</key><true/>
</dict>
</plist>
`

func (s Service) launchd() Plan {
	file, log := path.Join(s.User.Home, "Library/LaunchAgents/cloopd.plist"), path.Join(s.User.Home, "Library/Logs/cloopd.log")
	domain, text := fmt.Sprint("gui/", s.User.UID), html.EscapeString
	return Plan{
		Files:   []File{plain(file, fmt.Sprintf(agentText, text(s.Binary()), text(s.Dir()), text(s.User.Path), text(log)))},
		Start:   Command{"launchctl", "bootstrap", domain, file},
		Stop:    Command{"launchctl", "bootout", domain, file},
		Log:     Command{"tail", log},
		LogFile: log,
	}
}
