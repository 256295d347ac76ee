import "./controls.js";
import "./editor.js";
import "./output.js";
import "./shared-forms.js";
import { connect } from "./live.js";

if (document.body.dataset.socket) connect();
