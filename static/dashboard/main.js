import "./controls.js";
import "./editor.js";
import "./files.js";
import "./graph.js";
import "./output.js";
import "./shared-forms.js";
import "./time-left.js";
import { connect } from "./live.js";

if (document.body.dataset.socket) connect();
